add_subdirectory(ops)
add_subdirectory(collectives)
add_subdirectory(training)
