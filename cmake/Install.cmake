# The installed package. Its files find each other by relative paths, so it can be moved.

include(CMakePackageConfigHelpers)

install(TARGETS rankwise EXPORT rankwise FILE_SET HEADERS)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rankwise)
install(EXPORT rankwise NAMESPACE rankwise:: FILE rankwiseTargets.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(rankwiseConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/rankwiseConfig.cmake ${PROJECT_BINARY_DIR}/rankwiseConfigVersion.cmake
        DESTINATION ${package_folder})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rankwise.pc.in rankwise.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rankwise.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/rankwise)

if(TARGET rankwise_command)
  set_target_properties(rankwise_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS rankwise_command)
endif()
