# ops_test runs on the context's target. With a GPU as target, it checks the CPU's results as well.
rankwise_test_program(ops_test INTERNALS
  SOURCES randperm_test.cc range_test.cc reverse_v2_test.cc reverse_windows_test.cc
          threads_test.cc
  CUDA_SOURCES stream_test.cc
  LIBRARIES GTest::gmock_main)

set(properties "RC_PARAMS=seed=1 max_success=500")
# ThreadSanitizer would end a forked child that starts threads.
rankwise_test(ops COMMAND ops_test --gtest_filter=-OpsOnStreams.*
              ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU ${properties} TSAN_OPTIONS=die_after_fork=0)
if(TARGET ops_test_simulated)
  rankwise_test(ops.simulated COMMAND ops_test_simulated --gtest_filter=-ParallelFor.*
                LABELS simulated-gpu ENVIRONMENT RANKWISE_DEVICE_TARGET=GPU ${properties})
endif()

rankwise_test_program(randperm_quality_test INTERNALS
  SOURCES randperm_quality_test.cc shuffle_battery.cc
  LIBRARIES GTest::gmock_main)
rankwise_test(ops.randperm_quality COMMAND randperm_quality_test)

rankwise_test_program(ops_large_test INTERNALS SOURCES large_test.cc LIBRARIES GTest::gmock_main)
rankwise_test(ops.large COMMAND ops_large_test LABELS large ENVIRONMENT RANKWISE_DEVICE_TARGET=CPU)

if(RANKWISE_HAS_CUDA)
  foreach(op range randperm reverse)
    rankwise_test(ops.ptx.${op} COMMAND ${CMAKE_COMMAND}
                  -DNVCC=${CMAKE_CUDA_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
                  -DKERNELS=${PROJECT_SOURCE_DIR}/ops/cuda/${op}_kernels.cu
                  -DOUTPUT=${op}.ptx -P ${CMAKE_CURRENT_SOURCE_DIR}/check_ptx.cmake)
  endforeach()
endif()
