find_package(CLI11 REQUIRED)

# Separate objects, so that the tests can link the command against a simulated GPU too.
add_library(rankwise_command_objects OBJECT main.cc)
target_link_libraries(rankwise_command_objects PUBLIC rankwise_internal PRIVATE CLI11::CLI11)
target_compile_definitions(rankwise_command_objects PRIVATE RANKWISE_VERSION="${PROJECT_VERSION}")
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise.

add_executable(rankwise_command)
target_link_libraries(rankwise_command PRIVATE rankwise_command_objects rankwise)
set_target_properties(rankwise_command PROPERTIES OUTPUT_NAME rankwise)

add_subdirectory(bench)
