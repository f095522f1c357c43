rankwise_test_program(sampler_test
  SOURCES sampler_test.cc ${PROJECT_SOURCE_DIR}/tests/support/job_main.cc)

rankwise_test(sampler_1 COMMAND sampler_test --gtest_filter=-SamplerMismatch.*
              ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU)
foreach(ranks 2 3 7)
  rankwise_test(sampler_${ranks} RANKS ${ranks} COMMAND sampler_test
                ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU)
endforeach()
if(TARGET sampler_test_simulated)
  rankwise_test(sampler_3_simulated RANKS 3 COMMAND sampler_test_simulated
                ENVIRONMENT RANKWISE_DEVICE_TARGET=GPU LABELS simulated-gpu)
endif()
