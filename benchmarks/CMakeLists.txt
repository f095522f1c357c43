add_subdirectory(ops)
add_subdirectory(collectives)
