# With CMAKE_UNITY_BUILD, the files that a target has in one folder compile as one. So file-local
# names must differ within a folder, and a new file elsewhere changes nothing.

function(rankwise_group_by_folder directory)
  get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cc$")
    foreach(source IN LISTS sources)
      cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${directory} NORMALIZE)
      # Highway includes such a file again for each instruction set.
      file(STRINGS ${source} includes_itself REGEX "hwy/foreach_target.h")
      if(NOT includes_itself)
        cmake_path(GET source PARENT_PATH folder)
        cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
        string(MAKE_C_IDENTIFIER ${folder} group)
        set_source_files_properties(${source} DIRECTORY ${directory}
                                    PROPERTIES UNITY_GROUP ${group})
      endif()
    endforeach()
  endforeach()
  get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    rankwise_group_by_folder(${child})
  endforeach()
endfunction()

if(CMAKE_UNITY_BUILD)
  rankwise_group_by_folder(${PROJECT_SOURCE_DIR})
endif()
