rankwise_test_program(runtime_test SOURCES float16_test.cc tensor_test.cc
                      LIBRARIES GTest::gtest_main)
rankwise_test(runtime COMMAND runtime_test)

rankwise_test_program(last_resort_test INTERNALS SOURCES last_resort_test.cc
                      LIBRARIES GTest::gtest_main)
rankwise_test(runtime.last_resort COMMAND last_resort_test)

if(TARGET rankwise_simulated)
  add_executable(gpu_runtime_test gpu_test.cc)
  target_compile_options(gpu_runtime_test PRIVATE -O0)
  target_link_libraries(gpu_runtime_test PRIVATE rankwise_simulated_static GTest::gmock_main)

  # scripts/gpu-check runs this one on a real GPU.
  rankwise_test_program(gpu_streams_test SOURCES gpu_streams_test.cc LIBRARIES GTest::gmock_main)
  target_sources(gpu_streams_test PRIVATE allocations_real.cc)
  target_include_directories(gpu_streams_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_sources(gpu_streams_test_simulated PRIVATE allocations_simulated.cc)

  # A process chooses its GPU once, so each test gets a process of its own.
  include(GoogleTest)
  gtest_add_tests(TARGET gpu_runtime_test TEST_PREFIX runtime. TEST_LIST gpu_tests)
  gtest_add_tests(TARGET gpu_streams_test_simulated SOURCES gpu_streams_test.cc
                  TEST_PREFIX runtime. TEST_LIST stream_tests)
  set_tests_properties(${gpu_tests} ${stream_tests} PROPERTIES LABELS simulated-gpu TIMEOUT 60)
endif()
