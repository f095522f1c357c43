rankwise_test_program(context_test INTERNALS SOURCES context_test.cc launcher_test.cc
                      LIBRARIES GTest::gtest_main)
target_compile_definitions(context_test_objects
                           PRIVATE CONTEXT_PAGE="${PROJECT_SOURCE_DIR}/docs/context.md")
rankwise_test(context COMMAND context_test)
