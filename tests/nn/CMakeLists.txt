backplane_add_test(onnx_test SOURCES models_test.cpp onnx_suite_test.cpp
  LIBRARIES Backplane::nn backplane_commands NEEDS ${backplane_plugins})
backplane_add_test(nn_test SOURCES onnx_suite_test.cpp LIBRARIES Backplane::nn NEEDS backplane_cpu_generic)
add_subdirectory(train)
