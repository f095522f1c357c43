rankwise_test_program(scripted_rank SOURCES scripted_rank.cc LIBRARIES MPI::MPI_CXX)

add_executable(command_test bench_test.cc info_test.cc inspect_test.cc run_hosts_test.cc run_test.cc
               ${PROJECT_SOURCE_DIR}/tests/support/process.cc)
target_include_directories(command_test PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(command_test PRIVATE rankwise_internal GTest::gmock_main)
target_compile_options(command_test PRIVATE -O0)
target_compile_definitions(command_test PRIVATE BIN_FOLDER="$<TARGET_FILE_DIR:rankwise_command>"
                                                SCRIPTS_FOLDER="${PROJECT_SOURCE_DIR}/scripts")
add_dependencies(command_test rankwise_command scripted_rank)
rankwise_test(command COMMAND command_test --gtest_filter=-Simulated*:Hosts.*)
rankwise_test(command_no_mpirun COMMAND command_test --gtest_filter=Run.*:Inspect.*-*MpiFinalize*
              ENVIRONMENT NO_MPIRUN=1)
rankwise_test(command_hosts COMMAND command_test --gtest_filter=Hosts.*)

if(TARGET rankwise_simulated)
  add_executable(rankwise_simulated_command)
  target_link_libraries(rankwise_simulated_command PRIVATE rankwise_command_objects
                                                           rankwise_command_cuda
                                                           rankwise_simulated_static)
  add_dependencies(command_test rankwise_simulated_command scripted_rank_simulated)
  rankwise_test(command_simulated COMMAND command_test --gtest_filter=Simulated*
                LABELS simulated-gpu)
endif()
