set(support ${PROJECT_SOURCE_DIR}/tests/support)
rankwise_test_program(fault_test
  SOURCES disagreements.cc endings.cc fault_test.cc hangs.cc lifetimes.cc limits.cc overlaps.cc
          placements.cc saves.cc scenario.cc short_sends.cc timeouts.cc ${support}/process.cc
  CUDA_SOURCES gpu_checks.cc gpu_faults.cc gpu_orders.cc ${support}/user_stream_cuda.cc
  LIBRARIES MPI::MPI_CXX)
string(COMPARE NOTEQUAL "${RANKWISE_SANITIZE}" "" sanitized)
target_compile_definitions(fault_test_objects PRIVATE SCRIPTS="${PROJECT_SOURCE_DIR}/scripts"
                                                      SANITIZED=${sanitized})
target_compile_options(fault_test_objects PRIVATE -O0)
rankwise_test_program(soak_rank SOURCES scenario.cc soak_rank.cc)

rankwise_test(faults COMMAND fault_test ENVIRONMENT FAULT_SETTING=cpu)
rankwise_test(faults_hosts COMMAND fault_test ENVIRONMENT FAULT_SETTING=hosts)
rankwise_test(faults_sockets COMMAND fault_test ENVIRONMENT FAULT_SETTING=cpu RANKWISE_TRANSPORT=sockets)
rankwise_test(faults_hosts_sockets COMMAND fault_test
              ENVIRONMENT FAULT_SETTING=hosts RANKWISE_TRANSPORT=sockets)
if(TARGET fault_test_simulated)
  rankwise_test(faults_simulated COMMAND fault_test_simulated LABELS simulated-gpu
                ENVIRONMENT FAULT_SETTING=gpu)
  rankwise_test(faults_hosts_simulated COMMAND fault_test_simulated LABELS simulated-gpu
                ENVIRONMENT FAULT_SETTING=gpu_hosts)
  rankwise_test(faults_hosts_sockets_simulated COMMAND fault_test_simulated LABELS simulated-gpu
                ENVIRONMENT FAULT_SETTING=gpu_hosts RANKWISE_TRANSPORT=sockets)
endif()
rankwise_test(soak_short COMMAND ${PROJECT_SOURCE_DIR}/scripts/soak --faults 16 --calls 100000
                                 --programs $<TARGET_FILE_DIR:soak_rank> --jobs 8 LABELS cpu hosts)
