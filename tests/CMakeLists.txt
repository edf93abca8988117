if(BACKPLANE_GOOGLETEST_SOURCE)
  block()
    set(CMAKE_CXX_FLAGS_RELEASE "")
    set(INSTALL_GTEST OFF)
    add_subdirectory(${BACKPLANE_GOOGLETEST_SOURCE} googletest EXCLUDE_FROM_ALL SYSTEM)
  endblock()
  foreach(target gtest gtest_main gmock)
    target_compile_options(${target} PRIVATE -w)
  endforeach()
else()
  find_package(GTest REQUIRED)
endif()
include(GoogleTest)

# Test programs and their fixtures go to build/tests, and find the rest of the build from there, so
# that the tree can be carried to a machine with a GPU. On Windows the programs lie with the DLLs.
if(NOT WIN32)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
endif()

# Optimizing a test takes far longer than running it. Programs are compiled like libraries, so that
# they can share one precompiled header.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-O0;-fPIC>")

add_library(backplane_test_support STATIC support/files.cpp
            support/process$<$<PLATFORM_ID:Windows>:_windows>.cpp)
target_include_directories(backplane_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
set_source_files_properties(support/files.cpp PROPERTIES
  COMPILE_DEFINITIONS BACKPLANE_SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
target_link_libraries(backplane_test_support PUBLIC
  Backplane::abi GTest::gmock GTest::gtest_main ${CMAKE_DL_LIBS})
backplane_precompile(backplane_test_support fstream gmock/gmock.h gtest/gtest.h random)

if(BACKPLANE_PLAIN_POSIX)
  target_compile_definitions(backplane_test_support PUBLIC BACKPLANE_PLAIN_POSIX)
endif()

# The tests with the label "lifetime", which also run under the sanitizers.
add_custom_target(lifetime_tests)

# backplane_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [NEEDS <target>...]
#                    [LABELS <label>])
# NEEDS names the plugins and programs that the test uses without linking them.
function(backplane_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABELS" "SOURCES;LIBRARIES;NEEDS")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE backplane_test_support ${arg_LIBRARIES})
  target_precompile_headers(${name} REUSE_FROM backplane_test_support)
  backplane_batch(${name})
  backplane_use_utf8(${name})
  if(arg_NEEDS)
    add_dependencies(${name} ${arg_NEEDS})
  endif()
  if(arg_LABELS STREQUAL "lifetime")
    add_dependencies(lifetime_tests ${name})
  elseif(NOT arg_LABELS)
    set(arg_LABELS ${name})
  endif()
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT 600 LABELS ${arg_LABELS})
endfunction()

# backplane_add_allocation_test(<name> WATCHES <library>... <what backplane_add_test takes>...)
# On Linux the test's operator new serves every library and plugin. A DLL has its own, so on Windows
# the test has the watched libraries' code in itself, and a plugin's allocations never fail.
function(backplane_add_allocation_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "WATCHES;SOURCES;LIBRARIES;NEEDS")
  if(APPLE)
    return()
  endif()
  set(libraries ${arg_WATCHES})
  if(WIN32)
    set(libraries "")
    foreach(library IN LISTS arg_WATCHES)
      get_target_property(parts ${library} LINK_LIBRARIES)
      list(APPEND libraries ${parts})
      list(APPEND arg_SOURCES $<TARGET_OBJECTS:${library}>)
    endforeach()
  endif()
  backplane_add_test(${name} LABELS lifetime NEEDS ${arg_NEEDS}
    SOURCES ${arg_SOURCES} ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/support/failing_new.cpp
    LIBRARIES ${libraries} ${arg_LIBRARIES})
endfunction()

# Sources that other tools build. This target puts them in compile_commands.json, for clang-tidy.
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL
  cli/run/npy_fuzzer.cpp core/loader/fuzz/fuzzer.cpp install/host.c install/host.cpp)
target_link_libraries(built_elsewhere PRIVATE backplane_commands backplane_core)
target_compile_definitions(built_elsewhere PRIVATE PROPERTY=check_elf)
set_target_properties(built_elsewhere PROPERTIES UNITY_BUILD OFF)

add_subdirectory(abi)
add_subdirectory(core/graph)
add_subdirectory(core/platform)
add_subdirectory(core/runtime)
add_subdirectory(plugins/cpu)
add_subdirectory(nn)
add_subdirectory(conformance)
add_subdirectory(cli)
add_subdirectory(compatibility)
# These look into processes and libraries in ways that are written for two systems, or for one.
if(NOT APPLE)
  add_subdirectory(core/isolation)
  add_subdirectory(core/loader)
endif()
if(LINUX)
  add_subdirectory(plugins/cuda)
  add_subdirectory(plugins/vulkan)
  add_subdirectory(cmake)
endif()
if(BACKPLANE_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
