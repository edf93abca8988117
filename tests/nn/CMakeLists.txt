backplane_add_test(nn_test SOURCES onnx_suite_test.cpp LIBRARIES Backplane::nn NEEDS backplane_cpu_generic)
