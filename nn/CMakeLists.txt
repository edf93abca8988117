find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

add_library(backplane_nn_headers INTERFACE)
target_include_directories(backplane_nn_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(backplane_nn_headers INTERFACE Backplane::core)

# The internals, which the library and white-box tests share.
add_library(backplane_nn_internal STATIC
  generate/causal_masks.cpp
  generate/decoder.cpp
  generate/generator.cpp
  generate/last_token.cpp
  generate/row_tensors.cpp
  generate/sampler.cpp
  ir/bounds.cpp
  ir/checks.cpp
  ir/evaluator.cpp
  ir/host_kernels.cpp
  ir/order.cpp
  ir/program.cpp
  ir/tensor.cpp
  ir/text.cpp
  onnx/custom.cpp
  onnx/export/builder.cpp
  onnx/export/exporter.cpp
  onnx/export/operators.cpp
  onnx/external_data.cpp
  onnx/graph_reader.cpp
  onnx/lowering.cpp
  onnx/metadata.cpp
  onnx/narrow_types.cpp
  onnx/node_attributes.cpp
  onnx/node_context.cpp
  onnx/operators/attention.cpp
  onnx/operators/bits.cpp
  onnx/operators/common.cpp
  onnx/operators/control.cpp
  onnx/operators/einsum.cpp
  onnx/operators/elementwise.cpp
  onnx/operators/fft.cpp
  onnx/operators/fused.cpp
  onnx/operators/fused_attention.cpp
  onnx/operators/indexing.cpp
  onnx/operators/language_models.cpp
  onnx/operators/losses.cpp
  onnx/operators/math.cpp
  onnx/operators/normalization.cpp
  onnx/operators/products.cpp
  onnx/operators/quantization.cpp
  onnx/operators/quantized_layers.cpp
  onnx/operators/random.cpp
  onnx/operators/rearrangements.cpp
  onnx/operators/recurrent.cpp
  onnx/operators/reductions.cpp
  onnx/operators/resize.cpp
  onnx/operators/sampling.cpp
  onnx/operators/selection.cpp
  onnx/operators/shapes.cpp
  onnx/operators/signal.cpp
  onnx/operators/slices.cpp
  onnx/operators/table.cpp
  onnx/operators/windows.cpp
  onnx/port_reader.cpp
  onnx/reader.cpp
  onnx/regions.cpp
  onnx/signature.cpp
  onnx/source.cpp
  onnx/tensor_proto.cpp
  onnx/writer.cpp
  passes/algebra.cpp
  passes/aligned_samples.cpp
  passes/attention.cpp
  passes/batching.cpp
  passes/block_weights.cpp
  passes/fold_weights.cpp
  passes/gelu.cpp
  passes/lengths.cpp
  passes/log_softmax.cpp
  passes/norms.cpp
  passes/partition.cpp
  passes/quantization.cpp
  passes/rewriter.cpp
  passes/rotary.cpp
  passes/simplify.cpp
  passes/triangles.cpp
  session/binder.cpp
  session/buffer_pool.cpp
  session/call.cpp
  session/check_reports.cpp
  session/compile.cpp
  session/constants.cpp
  session/decoder_ports.cpp
  session/decoding_region.cpp
  session/devices.cpp
  session/executable.cpp
  session/execution_context.cpp
  session/frame.cpp
  session/held.cpp
  session/host_steps.cpp
  session/length_samples.cpp
  session/loops.cpp
  session/padded_tensors.cpp
  session/pieces.cpp
  session/placement.cpp
  session/region.cpp
  session/region_cache.cpp
  session/request.cpp
  session/runner.cpp
  session/session.cpp)
target_include_directories(backplane_nn_internal PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(backplane_nn_internal SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(backplane_nn_internal PUBLIC backplane_nn_headers Threads::Threads
                      PRIVATE backplane_os)
backplane_batch(backplane_nn_internal)

backplane_add_library(backplane_nn api/call.cpp api/generator.cpp api/model.cpp api/session.cpp
                      onnx/survey.cpp)
add_library(Backplane::nn ALIAS backplane_nn)
target_link_libraries(backplane_nn PUBLIC backplane_nn_headers PRIVATE backplane_nn_internal)
backplane_batch(backplane_nn)

add_subdirectory(train)
