set(fixtures ${PROJECT_BINARY_DIR}/tests/isolation)

function(add_fragile_plugin name)
  backplane_add_plugin(${name} VERSION 1.0.0 FAMILY fragile PRIORITY 1
    SOURCES fragile_plugin.cpp ${ARGN} OUTPUT_DIRECTORY ${fixtures})
  target_compile_definitions(backplane_${name} PRIVATE FRAGILE_RELU=${name}_relu)
endfunction()

add_fragile_plugin(fragile relu_on_cpu.c)

backplane_add_test(isolation_test
  SOURCES fault_test.cpp session_test.cpp transparency_test.cpp workers.cpp
          workers_$<LOWER_CASE:${CMAKE_SYSTEM_NAME}>.cpp process_test.cpp
  LIBRARIES Backplane::nn backplane_os
  NEEDS backplane_helper backplane_cli ${backplane_plugins} backplane_fragile)
if(NOT LINUX)
  return()
endif()

add_fragile_plugin(fragile_gpu relu_on_gpu.cpp)
target_link_libraries(backplane_fragile_gpu PRIVATE ${CMAKE_DL_LIBS})
target_sources(isolation_test PRIVATE gpu_test.cpp)

# Two plugins that need different builds of one library, which cannot share a process.
foreach(name fragile_old fragile_new)
  add_library(${name}_vendor SHARED relu_on_cpu.c)
  target_compile_definitions(${name}_vendor PRIVATE FRAGILE_RELU=${name}_relu)
  set_target_properties(${name}_vendor PROPERTIES
    OUTPUT_NAME fragile_vendor LIBRARY_OUTPUT_DIRECTORY ${fixtures}/${name})
  add_fragile_plugin(${name})
  target_link_libraries(backplane_${name} PRIVATE ${name}_vendor)
endforeach()

add_dependencies(isolation_test backplane_fragile_gpu backplane_fragile_old backplane_fragile_new)
