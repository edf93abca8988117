backplane_add_test(run_tests
  SOURCES command_test.cpp npy_test.cpp picture_test.cpp summary_test.cpp
  LIBRARIES backplane_commands
  NEEDS backplane_cli backplane_cpu_generic)
target_include_directories(run_tests SYSTEM PRIVATE ${BACKPLANE_STB_INCLUDE_DIR})
