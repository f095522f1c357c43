rankwise_test_program(runtime_test SOURCES float16_test.cc tensor_test.cc
                      LIBRARIES GTest::gtest_main)
rankwise_test(runtime COMMAND runtime_test)

if(TARGET rankwise_simulated)
  add_executable(gpu_runtime_test gpu_test.cc)
  target_compile_options(gpu_runtime_test PRIVATE -O0)
  target_link_libraries(gpu_runtime_test PRIVATE rankwise_simulated GTest::gmock_main)
  # A process chooses its GPU once, so each test gets a process of its own.
  include(GoogleTest)
  gtest_add_tests(TARGET gpu_runtime_test TEST_PREFIX runtime. TEST_LIST gpu_tests)
  set_tests_properties(${gpu_tests} PROPERTIES LABELS simulated-gpu TIMEOUT 60)
endif()
