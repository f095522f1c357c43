# The files of a wheel. rankwise/_libraries.py chooses between its two builds.

function(rankwise_put_in_wheel folder)
  foreach(target IN LISTS ARGN)
    set_property(TARGET ${target} PROPERTY VERSION) # A wheel cannot hold links.
    set_property(TARGET ${target} PROPERTY SOVERSION)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
    if(RANKWISE_PORTABLE)
      set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH OFF)
    endif()
    install(TARGETS ${target} LIBRARY DESTINATION ${folder} RUNTIME DESTINATION ${folder})
  endforeach()
endfunction()

install(FILES ${package}/_build.py DESTINATION rankwise)
install(FILES _rankwise_autoload.py DESTINATION .)
if(NOT RANKWISE_HAS_CUDA)
  rankwise_put_in_wheel(rankwise rankwise_python rankwise rankwise_command)
  return()
endif()

add_library(rankwise_for_cpu SHARED)
target_link_libraries(rankwise_for_cpu PRIVATE rankwise_common rankwise_no_cuda)
target_link_options(rankwise_for_cpu PRIVATE $<TARGET_PROPERTY:rankwise,LINK_OPTIONS>)
add_executable(rankwise_command_for_cpu)
target_link_libraries(rankwise_command_for_cpu PRIVATE rankwise_command_objects
                      rankwise_command_no_cuda rankwise_common rankwise_no_cuda)
set_target_properties(rankwise_for_cpu rankwise_command_for_cpu PROPERTIES OUTPUT_NAME rankwise
                      LIBRARY_OUTPUT_DIRECTORY for_cpu RUNTIME_OUTPUT_DIRECTORY for_cpu)
rankwise_put_in_wheel(rankwise rankwise_python rankwise_for_cpu rankwise_command_for_cpu)
rankwise_put_in_wheel(rankwise/gpu rankwise rankwise_command)
