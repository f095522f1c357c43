if(TARGET rankwise_simulated)
  add_executable(rankwise_simulated_command)
  target_link_libraries(rankwise_simulated_command PRIVATE rankwise_command_objects
                                                           rankwise_simulated)
endif()
