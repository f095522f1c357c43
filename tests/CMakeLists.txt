find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

include(support/TestPrograms.cmake)

if(RANKWISE_HAS_CUDA)
  add_subdirectory(simulated_gpu) # First: the other folders link it.
endif()
add_subdirectory(context)
add_subdirectory(runtime)
add_subdirectory(ops)
add_subdirectory(parallel)
add_subdirectory(launch)
add_subdirectory(package)
add_subdirectory(layers)
if(RANKWISE_BUILD_EXAMPLES)
  add_subdirectory(example)
endif()
add_subdirectory(training)
add_subdirectory(faults)
add_subdirectory(options)
if(RANKWISE_BUILD_PYTHON AND NOT RANKWISE_SANITIZE) # Python cannot load an instrumented library.
  add_subdirectory(python)
endif()
