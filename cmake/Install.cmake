# The install rules, in three components: runtime, development, and cuda for the CUDA plugin alone.

include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Backplane)
set(generated ${PROJECT_BINARY_DIR}/package)

set_target_properties(backplane PROPERTIES EXPORT_NAME core)
foreach(name abi headers nn nn_headers helper cli)
  set_target_properties(backplane_${name} PROPERTIES EXPORT_NAME ${name})
endforeach()

install(TARGETS backplane_abi backplane_headers backplane_nn_headers ${backplane_libraries}
  backplane_cli EXPORT BackplaneTargets
  RUNTIME COMPONENT runtime
  LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
  ARCHIVE COMPONENT development
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS backplane_helper EXPORT BackplaneTargets
  DESTINATION ${backplane_library_destination} COMPONENT runtime)
foreach(plugin IN LISTS backplane_plugins)
  set(component runtime)
  if(plugin MATCHES "^backplane_cuda")
    set(component cuda)
  endif()
  install(TARGETS ${plugin} DESTINATION ${backplane_library_destination}/backplane
          COMPONENT ${component})
endforeach()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/backplane COMPONENT runtime)

install(DIRECTORY abi/include/ core/include/ nn/include/ TYPE INCLUDE COMPONENT development
        REGEX "/host/(boundary\\.hpp|object\\.h)$" EXCLUDE)

install(EXPORT BackplaneTargets NAMESPACE Backplane:: DESTINATION ${package_directory}
        COMPONENT development)
configure_package_config_file(cmake/BackplaneConfig.cmake.in ${generated}/BackplaneConfig.cmake
  INSTALL_DESTINATION ${package_directory} PATH_VARS backplane_library_destination
  NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(${generated}/BackplaneConfigVersion.cmake
  COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/BackplaneConfig.cmake ${generated}/BackplaneConfigVersion.cmake
              cmake/BackplaneBundle.cmake cmake/BackplanePlugin.cmake cmake/plugin_exports.map
              cmake/plugin_exports.txt cmake/mingw_runtime.cpp
        DESTINATION ${package_directory} COMPONENT development)

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(_backplane_configure_pkg_config pc_name pc_library pc_requires pc_description)
  configure_file(cmake/backplane.pc.in ${generated}/${pc_name}.pc @ONLY)
endfunction()

_backplane_configure_pkg_config(backplane backplane "" "${PROJECT_DESCRIPTION}")
_backplane_configure_pkg_config(backplane-nn backplane_nn "backplane = ${PROJECT_VERSION}"
                                "Inference and training of ONNX models on Backplane")
configure_file(cmake/backplane-plugin.pc.in ${generated}/backplane-plugin.pc @ONLY)
install(FILES ${generated}/backplane.pc ${generated}/backplane-nn.pc
              ${generated}/backplane-plugin.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT development)
