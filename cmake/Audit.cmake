# Sets <result> to the object files and archives of this project that go into a target.
function(_backplane_own_objects target result)
  set(objects "")
  set(seen "")
  set(pending ${target})
  while(pending)
    list(POP_FRONT pending next)
    string(REGEX REPLACE "^\\$<(LINK_ONLY|BUILD_INTERFACE|TARGET_OBJECTS):(.*)>$" "\\2"
           next "${next}")
    if(NOT TARGET "${next}" OR next IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${next})
    get_target_property(type ${next} TYPE)
    get_target_property(imported ${next} IMPORTED)
    if(imported OR (type STREQUAL "SHARED_LIBRARY" AND NOT next STREQUAL target))
      continue()
    endif()
    if(type STREQUAL "STATIC_LIBRARY")
      list(APPEND objects $<TARGET_FILE:${next}>)
    elseif(NOT type STREQUAL "INTERFACE_LIBRARY")
      list(APPEND objects $<TARGET_OBJECTS:${next}>)
    endif()
    foreach(property SOURCES LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
      get_property(more TARGET ${next} PROPERTY ${property})
      list(APPEND pending ${more})
    endforeach()
  endwhile()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

# Sets <result> to the command that audits a library. <exports> matches the symbols of its API.
function(backplane_audit_command target exports result)
  _backplane_own_objects(${target} objects)
  set(list_file ${CMAKE_CURRENT_BINARY_DIR}/audit/${target}-$<CONFIG>.objects)
  file(GENERATE OUTPUT ${list_file} CONTENT "${objects}")
  set(${result} ${CMAKE_COMMAND} -DLIBRARY=$<TARGET_FILE:${target}> -DEXPORTS=${exports}
      -DOBJECT_LIST=${list_file} -DREADELF=${CMAKE_READELF} -DNM=${CMAKE_NM}
      -DOBJDUMP=${CMAKE_OBJDUMP} -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/audit_library.cmake PARENT_SCOPE)
endfunction()

# Makes the target backplane_audit, part of the default build, which fails if a shipped library has
# any of the faults that audit_library.cmake looks for.
function(backplane_audit_shipped)
  set(stamps "")
  foreach(target IN LISTS backplane_libraries backplane_plugins)
    set(exports "^bp_")
    if(target IN_LIST backplane_plugins)
      set(exports "^backplane_plugin$")
    endif()
    backplane_audit_command(${target} ${exports} command)
    set(stamp ${CMAKE_CURRENT_BINARY_DIR}/audit/${target}.passed)
    add_custom_command(OUTPUT ${stamp} COMMAND ${command} COMMAND ${CMAKE_COMMAND} -E touch ${stamp}
      DEPENDS ${target} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/audit_library.cmake
      COMMENT "Auditing ${target}" VERBATIM)
    list(APPEND stamps ${stamp})
  endforeach()
  add_custom_target(backplane_audit ALL DEPENDS ${stamps})
endfunction()
