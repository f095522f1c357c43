# One test for each file, so that CTest runs them side by side.

file(GLOB files CONFIGURE_DEPENDS test_*.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  set(environment BUILD_DIR=${PROJECT_BINARY_DIR} COMMAND_PATH=$<TARGET_FILE:rankwise_command>)
  if(name MATCHES simulated)
    if(NOT TARGET rankwise_simulated)
      continue()
    endif()
    list(APPEND environment SIMULATED_LIBRARY=$<TARGET_FILE:rankwise_simulated>)
  elseif(name MATCHES stand_in)
    if(NOT TARGET simulated_driver)
      continue()
    endif()
    list(APPEND environment SIMULATED_DRIVER=$<TARGET_FILE:simulated_driver>)
  endif()
  rankwise_test(python.${name} COMMAND ${Python_EXECUTABLE} -m pytest --quiet ${file}
                ENVIRONMENT ${environment} LABELS python)
endforeach()
set_tests_properties(python.install PROPERTIES TIMEOUT 1200) # It builds the library again.
