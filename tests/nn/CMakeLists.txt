backplane_add_test(onnx_test SOURCES models_test.cpp onnx_suite_test.cpp
  LIBRARIES Backplane::nn backplane_commands NEEDS ${backplane_plugins})
add_subdirectory(train)
