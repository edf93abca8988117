# Compiles the shaders to SPIR-V, and writes shaders.inc, which holds them all by name.

# The ABI's numbers, for GLSL.
function(_backplane_write_abi_glsl file)
  set(text "")
  foreach(header types.h ops.h)
    set(header ${PROJECT_SOURCE_DIR}/abi/include/backplane/abi/${header})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} lines REGEX "^  BP_[A-Z0-9_]+ = [0-9]+")
    string(REGEX MATCHALL "BP_[A-Z0-9_]+ = [0-9]+" constants "${lines}")
    foreach(constant IN LISTS constants)
      string(APPEND text "const uint ${constant};\n")
    endforeach()
  endforeach()
  file(CONFIGURE OUTPUT ${file} CONTENT "${text}")
endfunction()

# backplane_add_shaders(<target> <shader>...)
# A shader is written <file>[-<macro>...]: gemm-I32 is gemm.comp with I32 defined, named gemm_i32.
function(backplane_add_shaders target)
  set(source ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/shaders)
  _backplane_write_abi_glsl(${generated}/abi.glsl)
  file(GLOB headers ${source}/*.glsl)
  set(arrays "")
  set(rows "")
  foreach(shader IN LISTS ARGN)
    string(REPLACE "-" ";" macros ${shader})
    list(POP_FRONT macros file)
    list(TRANSFORM macros PREPEND -D)
    string(TOLOWER ${shader} name)
    string(REPLACE "-" "_" name ${name})
    add_custom_command(OUTPUT ${generated}/${name}.inc
      COMMAND ${BACKPLANE_GLSLANG} --quiet --target-env vulkan1.2 -g0 -I${generated} ${macros}
              -x -o ${generated}/${name}.inc ${source}/${file}.comp
      DEPENDS ${source}/${file}.comp ${headers} ${source}/parameters.hpp ${generated}/abi.glsl
      COMMENT "Compiling shader ${name}" VERBATIM)
    target_sources(${target} PRIVATE ${generated}/${name}.inc)
    string(APPEND arrays "constexpr std::uint32_t ${name}_code[] = {\n#include \"${name}.inc\"\n};\n")
    string(APPEND rows "    {\"${name}\", ${name}_code, std::size(${name}_code)},\n")
  endforeach()
  file(CONFIGURE OUTPUT ${generated}/shaders.inc CONTENT
       "${arrays}constexpr Shader all_shaders[] = {\n${rows}};\n")
  target_include_directories(${target} SYSTEM PRIVATE ${generated})
endfunction()
