if(NOT TARGET backplane_vulkan)
  return()
endif()

# What the plugin decides, for GPUs that are only described, and what it computes on a device.
backplane_add_test(vulkan_test
  SOURCES cache_file_test.cpp kernels_test.cpp planning_test.cpp
          ${PROJECT_SOURCE_DIR}/plugins/vulkan/runtime/cache_file.cpp
          ${PROJECT_SOURCE_DIR}/plugins/vulkan/runtime/system.cpp
  LIBRARIES backplane backplane_vulkan_lowering ${CMAKE_DL_LIBS}
  NEEDS backplane_vulkan backplane_cpu_generic backplane_helper)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  return()
endif()

# Each stands in for the loader: one makes up a machine, and one adds faults to this machine's.
foreach(name fake_loader faulty_loader)
  add_library(${name} SHARED ${name}.cpp)
  target_link_libraries(${name} PRIVATE backplane_vulkan_headers ${CMAKE_DL_LIBS})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/${name})
endforeach()

add_executable(vulkan_host host.cpp)
target_include_directories(vulkan_host PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(vulkan_host PRIVATE backplane)

backplane_add_test(vulkan_stack_test
  SOURCES host_test.cpp stack_test.cpp ../../core/loader/fixtures.cpp
  LIBRARIES Backplane::core backplane_core
  NEEDS backplane_cli backplane_helper backplane_vulkan fake_loader faulty_loader loader_fixtures
        vulkan_host)
