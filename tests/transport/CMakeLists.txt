add_executable(transport_test frames_test.cc socket_test.cc)
target_link_libraries(transport_test PRIVATE rankwise_static GTest::gmock_main rapidcheck)
target_compile_options(transport_test PRIVATE ${RANKWISE_QUICK_TO_COMPILE})
rankwise_test(transport COMMAND transport_test ENVIRONMENT "RC_PARAMS=seed=1")

# scripts/fuzz builds it, with Clang. This gives editors and the linter its flags.
add_library(transport_fuzzer OBJECT EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(transport_fuzzer PRIVATE rankwise_internal)
