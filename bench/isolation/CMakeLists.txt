add_executable(isolation_overhead overhead.cpp)
target_link_libraries(isolation_overhead PRIVATE Backplane::nn)
set_target_properties(isolation_overhead PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
