add_executable(compare_worker worker.cpp)
target_link_libraries(compare_worker PRIVATE backplane_commands)
set_target_properties(compare_worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

# All that `make compare` runs.
add_custom_target(compare_programs)
add_dependencies(compare_programs
  compare_worker backplane_cli backplane_helper backplane_train_step gpu_inference gpu_sweep
  ${backplane_plugins})
