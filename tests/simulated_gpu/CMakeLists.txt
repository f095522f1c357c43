# rankwise_simulated: the library's own objects, linked against stand-ins for CUDA and NCCL.

# Adds .cu files to `target`, compiled as C++ for the simulated GPU. Each goes through a generated
# file, so that another target of the same folder can still give it to nvcc.
function(rankwise_simulated_kernels target)
  foreach(kernel IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH kernel NORMALIZE)
    cmake_path(RELATIVE_PATH kernel BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE name)
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/simulated/${name}.cc)
    set(prelude ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/kernel_prelude.h)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#include \"@prelude@\"\n#include \"@kernel@\"\n")
    set_property(SOURCE ${wrapper} PROPERTY COMPILE_OPTIONS
                 ${RANKWISE_QUICK_TO_COMPILE} -fsanitize=alignment
                 -fsanitize-undefined-trap-on-error -fno-strict-aliasing -Wno-unknown-pragmas)
    target_sources(${target} PRIVATE ${wrapper})
  endforeach()
endfunction()

# Each part is a shared library of its own, so that a process has one card whoever calls it, and so
# that a real NCCL can take the simulated one's place.
function(simulator_library name)
  add_library(${name} SHARED ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC rankwise_cuda_headers fmt::fmt Threads::Threads
                                       ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE ${RANKWISE_QUICK_TO_COMPILE})
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
endfunction()

simulator_library(simulated_cuda devices.cc engine.cc graphs.cc kernels.cc memory.cc memory_calls.cc
                  properties.cc settings.cc streams.cc trace.cc)
if(NOT RANKWISE_SANITIZE)
  target_compile_options(simulated_cuda PRIVATE -O2) # Benchmarks of host time include its calls.
endif()
simulator_library(simulated_nccl nccl_collectives.cc nccl_communicators.cc nccl_fabric.cc
                  nccl_group.cc nccl_kernel.cc nccl_memory.cc nccl_reduce.cc)
target_link_libraries(simulated_nccl PUBLIC simulated_cuda)

add_library(simulated_kernels OBJECT)
target_link_libraries(simulated_kernels PRIVATE rankwise_internal rankwise_cuda_headers)
get_target_property(kernels rankwise_kernels SOURCES)
rankwise_simulated_kernels(simulated_kernels ${kernels})

add_library(rankwise_simulated SHARED)
add_library(rankwise_simulated_static STATIC EXCLUDE_FROM_ALL)
foreach(library rankwise_simulated rankwise_simulated_static)
  target_link_libraries(${library}
                        PUBLIC rankwise_internal simulated_nccl
                        PRIVATE rankwise_common rankwise_cuda simulated_kernels)
endforeach()
target_link_options(rankwise_simulated PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)

if(NOT RANKWISE_SANITIZE) # NVIDIA's libraries are not instrumented.
  add_subdirectory(driver)
endif()

add_executable(cuda_rules_test)
rankwise_simulated_kernels(cuda_rules_test cuda_rules_test.cu)
target_link_libraries(cuda_rules_test PRIVATE simulated_cuda GTest::gmock_main)
rankwise_test(simulator.cuda COMMAND cuda_rules_test LABELS simulated-gpu)

add_executable(nccl_rules_test nccl_rules_test.cc)
target_compile_options(nccl_rules_test PRIVATE -O0)
target_link_libraries(nccl_rules_test PRIVATE simulated_nccl GTest::gmock MPI::MPI_CXX)

# Runs the cases that match `filter`, with the variables that follow. NCCL reads each only once.
function(nccl_rules name ranks filter)
  # Open MPI leaks from modules that it has unloaded.
  rankwise_test(simulator.${name} RANKS ${ranks} LABELS simulated-gpu
                ENVIRONMENT ASAN_OPTIONS=detect_leaks=0 ${ARGN}
                COMMAND nccl_rules_test --gtest_filter=${filter})
endfunction()
set(implicit NCCL_LAUNCH_ORDER_IMPLICIT=1)
nccl_rules(nccl 3 Nccl.*:Unordered.*)
nccl_rules(implicit_order 3 ImplicitOrder.*:Nccl.ACaptured* ${implicit} NCCL_GRAPH_REGISTER=0
           SIMULATED_GPU_NCCL_DELAY_US=1000)
nccl_rules(old_driver 2 OldDriver.* ${implicit} SIMULATED_GPU_DRIVER_VERSION=12020)
nccl_rules(old_nccl 2 OldNccl.* ${implicit} SIMULATED_GPU_NCCL_VERSION=22500)
nccl_rules(one_gpu 2 OneGpu.*)
nccl_rules(fabric 2 Fabric.* SIMULATED_GPU_FABRIC=1)
nccl_rules(fabric_off 2 Fabric.* SIMULATED_GPU_FABRIC=1 NCCL_MNNVL_ENABLE=0)
nccl_rules(other_memory 1 Misuse.RegisteringOtherMemory)
nccl_rules(one_registers 2 Misuse.RegisteringOnOneRank)
set_tests_properties(simulator.other_memory PROPERTIES
                     PASS_REGULAR_EXPRESSION "not from ncclMemAlloc")
set_tests_properties(simulator.one_registers PROPERTIES
                     PASS_REGULAR_EXPRESSION "on some ranks only")
