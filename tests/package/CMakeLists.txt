set(check ${CMAKE_CURRENT_SOURCE_DIR}/check)
set(tools CMAKE=${CMAKE_COMMAND} CXX=${CMAKE_CXX_COMPILER} MPICXX=${MPI_CXX_COMPILER})

if(NOT RANKWISE_SANITIZE) # An instrumented library does not load into a plain program.
  foreach(way find_package pkg_config headers)
    rankwise_test(package.${way} COMMAND ${check} ${way} $<TARGET_FILE:rankwise_command>
                  ${PROJECT_BINARY_DIR} ENVIRONMENT ${tools} LABELS package)
  endforeach()
  rankwise_test(package.symbols COMMAND ${check} symbols $<TARGET_FILE:rankwise> LABELS package)
endif()
rankwise_test(package.fetch_content COMMAND ${check} fetch_content ${RANKWISE_HAS_CUDA}
              ENVIRONMENT ${tools} LABELS package)
set_tests_properties(package.fetch_content PROPERTIES TIMEOUT 900) # It builds the library again.

# Never built here. It gives editors and the linter the consumer's flags.
add_library(package_consumer OBJECT EXCLUDE_FROM_ALL consumer/adopter.cc consumer/consumer.cc)
target_link_libraries(package_consumer PRIVATE rankwise MPI::MPI_CXX)
set_target_properties(package_consumer PROPERTIES UNITY_BUILD OFF)
