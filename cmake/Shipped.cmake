# Finds what the project ships, once every target exists, and makes those files relocatable as they
# are built. Sets backplane_libraries and backplane_plugins.

function(_backplane_modules_under directory result)
  set(modules "")
  get_property(targets DIRECTORY ${directory} PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "MODULE_LIBRARY")
      list(APPEND modules ${target})
    endif()
  endforeach()
  get_property(children DIRECTORY ${directory} PROPERTY SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _backplane_modules_under(${child} more)
    list(APPEND modules ${more})
  endforeach()
  set(${result} ${modules} PARENT_SCOPE)
endfunction()

set(backplane_libraries backplane backplane_nn)
_backplane_modules_under(${PROJECT_SOURCE_DIR}/plugins backplane_plugins)

set(origin $ORIGIN)
if(APPLE)
  set(origin @loader_path)
endif()
set_target_properties(backplane_nn PROPERTIES INSTALL_RPATH ${origin})
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(command_rpath ${origin}/${bin_to_lib} ${origin}/../lib)
list(REMOVE_DUPLICATES command_rpath)
set_target_properties(backplane_cli PROPERTIES INSTALL_RPATH "${command_rpath}")

# Otherwise CMake pads the run path with empty entries, which stand for the working directory.
set_target_properties(${backplane_libraries} ${backplane_plugins} backplane_cli PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON)
foreach(plugin IN LISTS backplane_plugins)
  set_target_properties(${plugin} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

# For backplane_bundle.
set_property(GLOBAL PROPERTY BACKPLANE_HELPER backplane_helper)
set_property(GLOBAL PROPERTY BACKPLANE_PLUGINS ${backplane_plugins})
