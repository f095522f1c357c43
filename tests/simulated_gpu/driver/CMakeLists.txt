# simulated_driver: what the real NCCL and the real PyTorch need beyond the simulated runtime.

if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR CUDAToolkit_VERSION_MAJOR LESS 13)
  message(STATUS "Rankwise: the tests on the real NCCL and PyTorch need x86-64 and CUDA 13")
  return()
endif()

simulator_library(simulated_driver entry_points.cc inert_kernels.cc nccl_labels.cc nvml.cc
                  redirect.cc virtual_memory.cc)
target_link_libraries(simulated_driver PRIVATE simulated_cuda)
add_dependencies(simulated_driver rankwise_simulated)

# with-stand-in puts this folder first on the loader's path, under the names that others ask for.
set(folder ${PROJECT_BINARY_DIR}/lib/stand-in)
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK ../libsimulated_driver.so ${folder}/libcuda.so.1 SYMBOLIC)
file(CREATE_LINK ../libsimulated_driver.so ${folder}/libnvidia-ml.so.1 SYMBOLIC)
get_target_property(version rankwise SOVERSION)
file(CREATE_LINK ../librankwise_simulated.so ${folder}/librankwise.so.${version} SYMBOLIC)
file(CREATE_LINK ${NCCL_LIBRARY} ${folder}/toolkit-nccl.so SYMBOLIC)
