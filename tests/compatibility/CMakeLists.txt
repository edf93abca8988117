# frozen/ holds a copy of the public headers, a host and a plugin written against them, and files
# that they stored. It is never edited.
set(frozen ${CMAKE_CURRENT_SOURCE_DIR}/frozen)

# With the frozen headers they stand for old binaries, and with today's for old source code.
# Release 1.0 had binaries for Linux alone.
set(ages source)
if(LINUX)
  list(APPEND ages binary)
endif()
foreach(age IN LISTS ages)
  set(plugin negate_${age})
  backplane_add_plugin(${plugin} VERSION 1.0.0 FAMILY cpu PRIORITY 1 SOURCES frozen/plugin.cpp
                       OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/compatibility)
  add_executable(old_${age}_host frozen/host.cpp)
  target_link_libraries(old_${age}_host PRIVATE Backplane::nn)
  set_target_properties(backplane_${plugin} old_${age}_host PROPERTIES CXX_STANDARD 17)

  add_test(NAME Compatibility.An_old_${age}_host_works_and_opens_its_files
           COMMAND old_${age}_host ${frozen} $<TARGET_FILE:backplane_${plugin}>
                   $<TARGET_FILE:backplane_cpu_generic>)
  add_test(NAME Compatibility.An_old_${age}_plugin_conforms
           COMMAND backplane_cli check $<TARGET_FILE:backplane_${plugin}>
                   --only neg/* --only lifecycle)
endforeach()
if(LINUX)
  target_include_directories(backplane_negate_binary BEFORE PRIVATE ${frozen}/include)
  target_include_directories(old_binary_host BEFORE PRIVATE ${frozen}/include)
endif()

# Each function and constant of the frozen C headers, for layout_test.cpp.
file(GLOB_RECURSE headers ${frozen}/include/*.h)
set(promises "")
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX MATCHALL "\nBP_API [^;]+" functions "${text}")
  foreach(function IN LISTS functions)
    string(REGEX MATCH "(bp_[a-z0-9_]+)\\(" name "${function}")
    string(APPEND promises "FUNCTION(${CMAKE_MATCH_1},${function})\n")
  endforeach()
  string(REGEX MATCHALL "BP_[A-Z0-9_]+ = [0-9]+( << [0-9]+)?" constants "${text}")
  list(TRANSFORM constants REPLACE "(.+) = (.+)" "static_assert(\\1 == \\2)")
  foreach(constant IN LISTS constants)
    string(APPEND promises "${constant};\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT promises.inc CONTENT "@promises@" @ONLY)

backplane_add_test(layout_test SOURCES layout_test.cpp LIBRARIES Backplane::nn)
target_include_directories(layout_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
