find_package(benchmark REQUIRED)

add_executable(backplane_suite suite.cpp)
target_link_libraries(backplane_suite PRIVATE backplane_commands benchmark::benchmark)
set_target_properties(backplane_suite PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
