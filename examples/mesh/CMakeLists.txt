add_executable(mesh_example main.cc)
target_link_libraries(mesh_example PRIVATE rankwise::rankwise)
