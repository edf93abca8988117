backplane_add_cpu_plugin(cpu_wide PRIORITY 1 OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/cpu_wide
  OPTIONS -Og -Wno-psabi)
