# backplane_add_plugin(<name> VERSION <x.y.z> FAMILY <word> PRIORITY <n> SOURCES <file>...
#                      [MANIFEST <json members>] [OUTPUT_DIRECTORY <dir>])
#
# Makes the target backplane_<name> and the file libbackplane_<name>.so. The plugin exports its
# entry point alone, so that it can be unloaded, and each of its source files records the CPU
# features that it was compiled for. MANIFEST adds members to the manifest's JSON object.
function(backplane_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "VERSION;FAMILY;PRIORITY;MANIFEST;OUTPUT_DIRECTORY"
                        "SOURCES")
  foreach(required VERSION FAMILY PRIORITY SOURCES)
    if(NOT DEFINED arg_${required})
      message(FATAL_ERROR "backplane_add_plugin(${name}) needs ${required}")
    endif()
  endforeach()

  set(target backplane_${name})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${target}_generated)
  set(extra "")
  if(arg_MANIFEST)
    string(REGEX REPLACE "([\"\\])" "\\\\\\1" extra ",${arg_MANIFEST}")
    string(REPLACE "\n" " " extra "${extra}")
  endif()
  file(CONFIGURE OUTPUT ${generated}/backplane_plugin_config.h @ONLY CONTENT [[
#define BP_PLUGIN_NAME "@name@"
#define BP_PLUGIN_VERSION "@arg_VERSION@"
#define BP_PLUGIN_FAMILY "@arg_FAMILY@"
#define BP_PLUGIN_PRIORITY @arg_PRIORITY@
#define BP_PLUGIN_EXTRA "@extra@"
]])

  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE Backplane::abi)
  target_include_directories(${target} PRIVATE ${generated})
  target_compile_definitions(${target} PRIVATE BP_PLUGIN_CONFIGURED)
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:C,CXX>:SHELL:-include backplane/abi/cpu_note.h>")

  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin_exports.map)
  target_link_options(${target} PRIVATE
    "LINKER:--version-script=${exports},--gc-sections,-z,noexecstack")
  if(NOT BACKPLANE_SANITIZE)
    target_link_options(${target} PRIVATE "LINKER:-z,defs")
  endif()
  set_target_properties(${target} PROPERTIES
    C_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden LINK_DEPENDS ${exports})

  if(NOT arg_OUTPUT_DIRECTORY)
    set(arg_OUTPUT_DIRECTORY ${BACKPLANE_PLUGIN_OUTPUT_DIRECTORY})
  endif()
  if(arg_OUTPUT_DIRECTORY)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${arg_OUTPUT_DIRECTORY})
  endif()
endfunction()
