# Scenarios for the harness of tests/faults, on the real libnccl over the stand-in card.

set(faults ${PROJECT_SOURCE_DIR}/tests/faults)
set(support ${PROJECT_SOURCE_DIR}/tests/support)
add_executable(real_nccl_test blocking.cc calls.cc ${faults}/fault_test.cc ${faults}/scenario.cc
                              ${support}/process.cc ${support}/user_stream_cuda.cc)
target_link_libraries(real_nccl_test PRIVATE rankwise_simulated GTest::gmock)
target_compile_definitions(real_nccl_test PRIVATE SCRIPTS="${PROJECT_SOURCE_DIR}/scripts" SANITIZED=0)
target_compile_options(real_nccl_test PRIVATE -O0)
add_dependencies(real_nccl_test simulated_driver)

function(real_nccl_test nccl label)
  rankwise_test(real_nccl.${nccl} LABELS ${label}
                COMMAND ${PROJECT_SOURCE_DIR}/tests/simulated_gpu/with-stand-in --nccl ${nccl}
                        $<TARGET_FILE:real_nccl_test>
                ENVIRONMENT BUILD_DIR=${PROJECT_BINARY_DIR} FAULT_SETTING=gpu)
  set_tests_properties(real_nccl.${nccl} PROPERTIES RUN_SERIAL ON) # It runs several jobs at once.
endfunction()

real_nccl_test(toolkit simulated-gpu)
if(RANKWISE_BUILD_PYTHON)
  real_nccl_test(torch python)
endif()
