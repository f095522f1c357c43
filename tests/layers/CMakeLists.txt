rankwise_test(layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check LABELS cpu)
