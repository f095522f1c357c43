rankwise_test_program(registry_test SOURCES free_list_test.cc registry_test.cc
                      LIBRARIES GTest::gmock_main MPI::MPI_CXX)
rankwise_test(registry COMMAND registry_test
              ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU "RC_PARAMS=seed=1")

set(support ${PROJECT_SOURCE_DIR}/tests/support)
rankwise_test_program(conformance_test
  SOURCES conformance_test.cc job_test.cc large_test.cc overlap_test.cc reference.cc trial.cc
          work_test.cc ${support}/job_main.cc
  CUDA_SOURCES ${support}/user_stream_cuda.cc
  NO_CUDA_SOURCES ${support}/user_stream_no_cuda.cc
  LIBRARIES MPI::MPI_CXX)

if(RANKWISE_HAS_CUDA)
  rankwise_test_program(gpu_order_test SOURCES ${support}/job_main.cc
                        CUDA_SOURCES gpu_order_test.cc gpu_transfers_test.cc
                                     ${support}/user_stream_cuda.cc)
endif()

set(suite conformance_test --gtest_filter=-Large.*)
set(large conformance_test --gtest_filter=Large.*)
set(cpu RANKWISE_DEVICE_TARGET=CPU RANKWISE_TIMEOUT=100)
set(no_shared_memory ${cpu} RANKWISE_SHARED_MEMORY=0)
set(sockets RANKWISE_TRANSPORT=sockets)
foreach(ranks 1 2 3 4 7)
  rankwise_test(conformance_${ranks} RANKS ${ranks} COMMAND ${suite} ENVIRONMENT ${cpu})
  if(ranks GREATER 1)
    rankwise_test(conformance_${ranks}_mpi RANKS ${ranks} COMMAND ${suite}
                  ENVIRONMENT ${no_shared_memory})
  endif()
endforeach()
rankwise_test(conformance_2_staged RANKS 2 COMMAND ${suite} ENVIRONMENT ${cpu} DENY_KERNEL_COPIES=1)
foreach(hosts 2,2 3,1,3)
  rankwise_test(conformance_hosts_${hosts} HOSTS ${hosts} COMMAND ${suite} ENVIRONMENT ${cpu})
  rankwise_test(conformance_hosts_${hosts}_sockets HOSTS ${hosts} COMMAND ${suite}
                ENVIRONMENT ${cpu} ${sockets})
endforeach()
foreach(ranks 2 3 7)
  rankwise_test(conformance_${ranks}_sockets RANKS ${ranks} COMMAND ${suite}
                ENVIRONMENT ${no_shared_memory} ${sockets})
endforeach()
set(mesh conformance_test --gtest_filter=*ReducesOverThreeAxes)
rankwise_test(scale_64_ranks RANKS 64 COMMAND ${mesh} ENVIRONMENT ${cpu})
rankwise_test(scale_8_hosts HOSTS 2,2,2,2,2,2,2,2 COMMAND ${mesh} ENVIRONMENT ${cpu})
rankwise_test(scale_64_ranks_8_hosts_sockets HOSTS 8,8,8,8,8,8,8,8 COMMAND ${mesh}
              ENVIRONMENT ${cpu} ${sockets})
rankwise_test(conformance_large_sockets RANKS 2 COMMAND ${large}
              ENVIRONMENT ${no_shared_memory} ${sockets} LABELS large)
rankwise_test(conformance_large RANKS 2 COMMAND ${large} ENVIRONMENT ${cpu} LABELS large)
rankwise_test(conformance_large_mpi RANKS 2 COMMAND ${large} ENVIRONMENT ${no_shared_memory}
              LABELS large)

if(TARGET conformance_test_simulated)
  list(TRANSFORM suite REPLACE "^conformance_test$" conformance_test_simulated)
  set(gpu RANKWISE_DEVICE_TARGET=GPU RANKWISE_TIMEOUT=100)
  foreach(ranks 1 2 3 7)
    rankwise_test(conformance_${ranks}_simulated RANKS ${ranks} COMMAND ${suite}
                  ENVIRONMENT ${gpu} LABELS simulated-gpu)
  endforeach()
  rankwise_test(conformance_single_card_simulated RANKS 4 COMMAND ${suite} LABELS simulated-gpu
                ENVIRONMENT ${gpu} RANKWISE_SINGLE_CARD=1 SIMULATED_GPU_COUNT=1)
  rankwise_test(conformance_nonblocking_nccl_simulated RANKS 2 COMMAND ${suite}
                ENVIRONMENT ${gpu} NCCL_COMM_BLOCKING=0 LABELS simulated-gpu)
  rankwise_test(conformance_hosts_sockets_simulated HOSTS 2,1 COMMAND ${suite}
                ENVIRONMENT ${gpu} ${sockets} LABELS simulated-gpu)
  rankwise_test(conformance_hosts_simulated HOSTS 2,2 COMMAND ${suite}
                ENVIRONMENT ${gpu} LABELS simulated-gpu)

  # Where NCCL or the driver is too old, one order of all calls must keep them from deadlocking.
  rankwise_test(conformance_old_nccl_simulated RANKS 3 COMMAND ${suite} LABELS simulated-gpu
                ENVIRONMENT ${gpu} SIMULATED_GPU_NCCL_VERSION=22500)
  set(in_one_order gpu_order_test_simulated --gtest_filter=-*SideBySide*)
  rankwise_test(gpu_order_old_nccl_simulated RANKS 3 COMMAND ${in_one_order} LABELS simulated-gpu
                ENVIRONMENT ${gpu} SIMULATED_GPU_NCCL_VERSION=22500)
  rankwise_test(gpu_order_old_driver_simulated RANKS 2 COMMAND ${in_one_order} LABELS simulated-gpu
                ENVIRONMENT ${gpu} SIMULATED_GPU_DRIVER_VERSION=12020)
  foreach(ranks 2 4)
    rankwise_test(gpu_order_${ranks}_simulated RANKS ${ranks} COMMAND gpu_order_test_simulated
                  ENVIRONMENT ${gpu} LABELS simulated-gpu)
  endforeach()
  rankwise_test(gpu_order_free_simulated RANKS 3 COMMAND gpu_order_test_simulated
                ENVIRONMENT ${gpu} NCCL_LAUNCH_ORDER_IMPLICIT=0 LABELS simulated-gpu)
  rankwise_test(gpu_order_hosts_simulated HOSTS 2,1 COMMAND gpu_order_test_simulated
                ENVIRONMENT ${gpu} LABELS simulated-gpu)

  add_executable(gpu_resources_test gpu_resources_test.cc ${support}/job_main.cc)
  target_link_libraries(gpu_resources_test PRIVATE rankwise_simulated GTest::gmock)
  target_compile_options(gpu_resources_test PRIVATE ${RANKWISE_QUICK_TO_COMPILE})
  rankwise_test(gpu_resources_simulated RANKS 4 COMMAND gpu_resources_test
                ENVIRONMENT ${gpu} SIMULATED_GPU_MEMORY_MB=64 LABELS simulated-gpu)

  rankwise_test_program(gpu_reductions_test INTERNALS
    SOURCES gpu_reductions_test.cc reference.cc ${support}/job_main.cc
    CUDA_SOURCES nccl_spy.cc)
  target_link_options(gpu_reductions_test_objects INTERFACE
                      LINKER:--wrap=ncclAllReduce,--wrap=ncclReduce,--wrap=ncclReduceScatter)
  foreach(ranks 2 3 6)
    rankwise_test(gpu_reductions_${ranks}_simulated RANKS ${ranks}
                  COMMAND gpu_reductions_test_simulated ENVIRONMENT ${gpu} LABELS simulated-gpu)
  endforeach()
endif()
