backplane_add_test(platform_test SOURCES formats_test.cpp processor_test.cpp text_test.cpp
  LIBRARIES backplane_core)
if(NOT WIN32)
  return()
endif()

add_library(engine SHARED fixtures/engine.cpp)
target_link_libraries(engine PRIVATE Backplane::core)
add_executable(engine_host fixtures/engine_host.cpp)
target_link_libraries(engine_host PRIVATE backplane_os)

target_sources(platform_test PRIVATE windows_test.cpp)
target_link_libraries(platform_test PRIVATE Backplane::core)
add_dependencies(platform_test engine engine_host backplane_cpu_generic backplane_slow)
