backplane_add_test(graph_test SOURCES builder_test.cpp lowering_test.cpp
  LIBRARIES Backplane::core backplane_core)
