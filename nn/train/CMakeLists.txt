find_package(nlohmann_json 3.10 REQUIRED)
find_package(Boost 1.74 REQUIRED)

target_sources(backplane_nn PRIVATE
  api.cpp
  batch.cpp
  checkpoint.cpp
  cut.cpp
  definition.cpp
  device_state.cpp
  fault.cpp
  gradient.cpp
  gradient_elementwise.cpp
  gradient_movement.cpp
  gradient_network.cpp
  gradient_patterns.cpp
  gradient_reductions.cpp
  gradient_sum.cpp
  head.cpp
  imported.cpp
  kinks.cpp
  loss.cpp
  onnx_rewrite.cpp
  optimizer.cpp
  pass.cpp
  provenance.cpp
  roles.cpp
  step.cpp
  traced.cpp
  trainer.cpp)
target_link_libraries(backplane_nn PRIVATE backplane_os nlohmann_json::nlohmann_json Boost::headers)
