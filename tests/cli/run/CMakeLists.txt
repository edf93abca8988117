backplane_add_test(run_tests
  SOURCES command_test.cpp npy_test.cpp picture_test.cpp summary_test.cpp
  LIBRARIES backplane_commands
  NEEDS backplane_cli backplane_cpu_generic)
target_include_directories(run_tests SYSTEM PRIVATE ${BACKPLANE_STB_INCLUDE_DIR})

if(WIN32 AND CMAKE_CROSSCOMPILING)
  add_test(NAME EmulatedCpu.TheCommandRunsAModelOnTheBaselineUnderWine
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/old_cpu_under_wine.py $<TARGET_FILE:backplane_cli>)
  set_tests_properties(EmulatedCpu.TheCommandRunsAModelOnTheBaselineUnderWine PROPERTIES
    LABELS run_tests TIMEOUT 600)
endif()
