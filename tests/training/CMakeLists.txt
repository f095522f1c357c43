rankwise_test_program(sampler_test
  SOURCES sampler_test.cc ${PROJECT_SOURCE_DIR}/tests/support/job_main.cc)

rankwise_test(sampler_1 COMMAND sampler_test --gtest_filter=-SamplerMismatch.*
              ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU)
foreach(ranks 2 3 4 7)
  rankwise_test(sampler_${ranks} RANKS ${ranks} COMMAND sampler_test
                ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU)
endforeach()
if(TARGET sampler_test_simulated)
  rankwise_test(sampler_3_simulated RANKS 3 COMMAND sampler_test_simulated
                ENVIRONMENT RANKWISE_DEVICE_TARGET=GPU LABELS simulated-gpu)
endif()

set(support ${PROJECT_SOURCE_DIR}/tests/support)
rankwise_test_program(training_test
  SOURCES step_test.cc training_test.cc ${support}/job_main.cc
  CUDA_SOURCES user_capture_test.cc ${support}/user_stream_cuda.cc
  NO_CUDA_SOURCES ${support}/user_stream_no_cuda.cc)
set(common RANKWISE_TIMEOUT=60 "RC_PARAMS=seed=1 max_success=25")
set(cpu ${common} RANKWISE_DEVICE_TARGET=CPU)
rankwise_test(training_1 COMMAND training_test ENVIRONMENT ${cpu})
rankwise_test(training_3 RANKS 3 COMMAND training_test ENVIRONMENT ${cpu})
rankwise_test(training_hosts HOSTS 2,2 COMMAND training_test --gtest_filter=-Steps.Replay*
              ENVIRONMENT ${cpu})
if(TARGET training_test_simulated)
  foreach(ranks 1 3)
    rankwise_test(training_${ranks}_simulated RANKS ${ranks} COMMAND training_test_simulated
                  ENVIRONMENT ${common} RANKWISE_DEVICE_TARGET=GPU LABELS simulated-gpu)
  endforeach()
  # The dump's copies must be joined to a capture, asynchronous calls' included.
  rankwise_test(training_dumped_simulated RANKS 2 LABELS simulated-gpu
                COMMAND training_test_simulated --gtest_filter=Steps.GiveTheSameBits*
                ENVIRONMENT ${common} RANKWISE_DEVICE_TARGET=GPU RANKWISE_ENABLE_DUMP=1
                            RANKWISE_SAVE_DUMP_PATH=${CMAKE_CURRENT_BINARY_DIR}/dump)
endif()
