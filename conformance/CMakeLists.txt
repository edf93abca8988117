# The cases that every plugin must pass, and the float64 reference that judges them. It sees a
# plugin only through the public API, and `backplane check` is a thin command over it.
add_library(backplane_conformance STATIC
  case.cpp
  compare.cpp
  decoder_cases.cpp
  graph_cases.cpp
  lifecycle_cases.cpp
  operator_cases.cpp
  placement.cpp
  problem.cpp
  quantized_cases.cpp
  supervisor.cpp
  training_cases.cpp
  windows.cpp
  reference/composites.cpp
  reference/elementwise.cpp
  reference/evaluate.cpp
  reference/movement.cpp
  reference/number.cpp
  reference/quantized.cpp
  reference/reductions.cpp
  reference/tensor.cpp
  reference/training.cpp
  reference/windows.cpp)
target_include_directories(backplane_conformance PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(backplane_conformance PUBLIC Backplane::core PRIVATE backplane_os)
backplane_batch(backplane_conformance)
