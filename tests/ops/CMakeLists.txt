rankwise_test_program(ops_test
  SOURCES randperm_test.cc range_test.cc reverse_v2_test.cc
  LIBRARIES GTest::gmock_main)

set(properties "RC_PARAMS=seed=1 max_success=200")
rankwise_test(ops COMMAND ops_test ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU ${properties})
if(TARGET ops_test_simulated)
  rankwise_test(ops_simulated COMMAND ops_test_simulated LABELS simulated-gpu
                ENVIRONMENT RANKWISE_DEVICE_TARGET=GPU ${properties})
endif()

rankwise_test_program(randperm_quality_test
  SOURCES randperm_quality_test.cc shuffle_battery.cc
  LIBRARIES GTest::gmock_main)
rankwise_test(randperm_quality COMMAND randperm_quality_test)
