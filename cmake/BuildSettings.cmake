# Compiler settings and the output layout, for this project's own targets.

include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(BACKPLANE_CCACHE ccache)
  if(BACKPLANE_CCACHE)
    # Without these two, ccache passes over every file that uses a precompiled header.
    foreach(language C CXX CUDA)
      set(CMAKE_${language}_COMPILER_LAUNCHER
          ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${BACKPLANE_CCACHE})
    endforeach()
  endif()
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # A parent project without a build type would otherwise get unoptimized kernels.
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-O2>)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

# The build tree mirrors the install tree, and either can be moved. Windows has no run path, so there
# the libraries lie with the programs.
set(backplane_library_directory lib)
set(backplane_library_destination ${CMAKE_INSTALL_LIBDIR})
if(WIN32)
  set(backplane_library_directory bin)
  set(backplane_library_destination ${CMAKE_INSTALL_BINDIR})
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${backplane_library_directory})
set(BACKPLANE_PLUGIN_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/backplane)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

if(MSVC)
  message(FATAL_ERROR "On Windows, Backplane is built with MinGW-w64, since its kernels use GCC's "
                      "vectors. Hosts and plugins can be built with MSVC against its DLLs.")
elseif(WIN32)
  enable_language(RC)
  add_compile_definitions(_WIN32_WINNT=0x0A00 NOMINMAX WIN32_LEAN_AND_MEAN)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wa,-mbig-obj>)
  # No file needs a DLL of the compiler's, of which a host may have loaded another version.
  add_link_options(-static)
  set(ZLIB_USE_STATIC_LIBS ON)
else()
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-ffunction-sections;-fdata-sections>")
endif()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wpedantic>"
  "$<$<AND:$<BOOL:${BACKPLANE_WERROR}>,$<COMPILE_LANGUAGE:C,CXX>>:-Werror>")
# In a unity build, one file's local names shadow another's private functions, and GCC takes each
# source file for a header, where a member of a private type would be a fault.
if(CMAKE_UNITY_BUILD)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
else()
  add_compile_options($<$<COMPILE_LANGUAGE:C,CXX>:-Wshadow>)
endif()

if(BACKPLANE_SANITIZE)
  # Optimizing instrumented code takes far longer than it saves, but for the kernels.
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")
  add_compile_options(-fsanitize=${BACKPLANE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${BACKPLANE_SANITIZE})
endif()

find_package(Threads REQUIRED)

# backplane_precompile(<target> [<header>...])
# Parses the standard library, and any further headers of other projects, once for a target's C++.
# ccache cannot share such a target's objects between trees, so prefer backplane_batch.
function(backplane_precompile target)
  set(headers algorithm array atomic chrono cmath filesystem functional map memory mutex numeric
              optional set span string thread unordered_map vector ${ARGN})
  list(TRANSFORM headers REPLACE "(.+)" "$<$<COMPILE_LANGUAGE:CXX>:<\\1$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# backplane_batch(<target>)
# Compiles a target's C++ a dozen files at a time, which halves the work, since they instantiate the
# same templates. CMAKE_UNITY_BUILD=OFF gives each file its own command, as an editor wants it.
function(backplane_batch target)
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wno-shadow>
      "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wshadow=local;-Wno-subobject-linkage>")
  endif()
endfunction()

# A library that hosts link. It exports bp_* alone, and is never unmapped, so that a late release
# or the exit hook always finds its code.
function(backplane_add_library target)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  if(WIN32)
    set_target_properties(${target} PROPERTIES
      DEFINE_SYMBOL BP_BUILDING_LIBRARY ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  else()
    _backplane_export_only(${target} library)
  endif()
  if(WIN32 OR APPLE)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:backplane_resident>)
  else()
    target_link_options(${target} PRIVATE "LINKER:-z,nodelete")
  endif()
endfunction()

# Makes a program take its arguments, and the paths that it gives the C library, as UTF-8.
function(backplane_use_utf8 target)
  if(WIN32)
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/program.rc)
  endif()
endfunction()
