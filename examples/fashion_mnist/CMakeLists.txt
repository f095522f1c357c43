find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

# Apart from the program, so that the tests can also link it against a simulated GPU.
add_library(fashion_mnist_objects OBJECT checkpoint.cc dataset.cc main.cc network.cc options.cc)
target_link_libraries(fashion_mnist_objects PUBLIC CLI11::CLI11 fmt::fmt ZLIB::ZLIB)
target_include_directories(fashion_mnist_objects PRIVATE ${PROJECT_SOURCE_DIR}/include)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(options.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(fashion_mnist)
target_link_libraries(fashion_mnist PRIVATE fashion_mnist_objects rankwise::rankwise)
if(RANKWISE_HAS_CUDA)
  target_sources(fashion_mnist PRIVATE launch.cu)
else()
  target_sources(fashion_mnist PRIVATE launch_no_cuda.cc)
endif()
