add_executable(example_test example_test.cc ${PROJECT_SOURCE_DIR}/tests/support/process.cc)
target_include_directories(example_test PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(example_test PRIVATE -O0)
target_link_libraries(example_test PRIVATE fmt::fmt GTest::gmock_main)
add_dependencies(example_test fashion_mnist mesh_example rankwise_command)

if(RANKWISE_SANITIZE) # As for the test programs.
  foreach(example fashion_mnist mesh_example)
    target_sources(${example} PRIVATE $<TARGET_OBJECTS:keep_libraries>)
    target_link_options(${example} PRIVATE LINKER:--export-dynamic-symbol=dlclose)
  endforeach()
endif()

set(RANKWISE_FASHION_MNIST /usr/share/datasets/fashion-mnist
    CACHE PATH "The data for the example's tests")
set(programs DATA=${RANKWISE_FASHION_MNIST} MPIRUN=${PROJECT_SOURCE_DIR}/scripts/mpirun-local
    EXAMPLE=$<TARGET_FILE:fashion_mnist> MESH_EXAMPLE=$<TARGET_FILE:mesh_example>
    RANKWISE=$<TARGET_FILE:rankwise_command>)
rankwise_test(example COMMAND example_test --gtest_filter=Example.* ENVIRONMENT ${programs})
rankwise_test(example_accuracy COMMAND example_test --gtest_filter=FullRun.*
              ENVIRONMENT ${programs})

if(TARGET rankwise_simulated)
  add_executable(fashion_mnist_simulated)
  rankwise_simulated_kernels(fashion_mnist_simulated
                             ${PROJECT_SOURCE_DIR}/examples/fashion_mnist/launch.cu)
  target_link_libraries(fashion_mnist_simulated PRIVATE fashion_mnist_objects rankwise_simulated)
  add_dependencies(example_test fashion_mnist_simulated)
  rankwise_test(example_simulated COMMAND example_test --gtest_filter=SimulatedGpu.*
                ENVIRONMENT ${programs} SIMULATED_EXAMPLE=$<TARGET_FILE:fashion_mnist_simulated>
                LABELS simulated-gpu)
endif()
