add_library(fake_vendor SHARED fixtures/vendor.cpp)
target_link_libraries(fake_vendor PUBLIC Backplane::abi)
target_link_options(fake_vendor PRIVATE "$<$<PLATFORM_ID:Windows>:LINKER:--exclude-libs,ALL>")
set_target_properties(fake_vendor PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/slow/vendor)

backplane_add_plugin(slow VERSION 1.0.0 FAMILY slow PRIORITY 1 SOURCES fixtures/slow_plugin.cpp
                     OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/slow)
target_link_libraries(backplane_slow PRIVATE fake_vendor)

foreach(host exit_host threaded_host)
  add_executable(${host} fixtures/${host}.cpp)
  target_link_libraries(${host} PRIVATE Backplane::core fake_vendor)
endforeach()

backplane_add_test(runtime_test LABELS lifetime
  SOURCES handles_test.cpp memory_test.cpp model_test.cpp plan_test.cpp process_test.cpp
          queue_test.cpp shutdown_test.cpp stream_test.cpp
  LIBRARIES Backplane::core fake_vendor
  NEEDS backplane_cpu_generic backplane_slow backplane_helper exit_host threaded_host)
backplane_add_test(thread_pool_test LABELS lifetime SOURCES thread_pool_test.cpp
  LIBRARIES backplane_core)
backplane_add_allocation_test(allocation_test WATCHES backplane SOURCES allocation_test.cpp
  LIBRARIES fake_vendor NEEDS backplane_cpu_generic backplane_slow)

if(LINUX)
  target_sources(runtime_test PRIVATE fork_test.cpp)
endif()
if(NOT APPLE)
  add_executable(cycling_host fixtures/cycling_host.cpp
                 fixtures/holdings_$<LOWER_CASE:${CMAKE_SYSTEM_NAME}>.cpp)
  target_link_libraries(cycling_host PRIVATE backplane_headers ${CMAKE_DL_LIBS}
                        $<$<PLATFORM_ID:Windows>:backplane_os>)
  add_dependencies(runtime_test cycling_host)
endif()
