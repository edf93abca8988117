# Everything that does not depend on the instruction set is compiled once, for the baseline.
add_library(backplane_cpu_common STATIC
  device/backend.cpp
  device/constant.cpp
  device/memory.cpp
  device/plan.cpp
  device/step_scheduler.cpp
  operators/attention.cpp
  operators/block_gemm.cpp
  operators/convolution.cpp
  operators/depthwise.cpp
  operators/fused_elementwise.cpp
  operators/gemm.cpp
  operators/indexing.cpp
  operators/int8_winograd.cpp
  operators/interpolation.cpp
  operators/kv_cache.cpp
  operators/movement.cpp
  operators/optimizers.cpp
  operators/packing.cpp
  operators/pooling.cpp
  operators/quantized_gemm.cpp
  operators/recurrent.cpp
  operators/reduction.cpp
  operators/requantizer.cpp
  operators/winograd.cpp
  operators/winograd_gradient.cpp
  operators/winograd_guard.cpp
  planner/axes.cpp
  planner/fusion.cpp
  planner/lowering.cpp
  planner/schedule.cpp
  scalar/casts.cpp
  scalar/gemm.cpp
  scalar/maps.cpp
  scalar/sorting.cpp)
target_include_directories(backplane_cpu_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(backplane_cpu_common PUBLIC Backplane::abi
                      $<$<PLATFORM_ID:Windows>:synchronization>)
backplane_batch(backplane_cpu_common)

# backplane_add_cpu_plugin(<name> PRIORITY <n> [OPTIONS <compiler option>...] [<more>...])
#
# Compiles the kernels over the vector.hpp in the calling directory, which also has gemm_kernels.cpp.
# Further arguments go to backplane_add_plugin.
function(backplane_add_cpu_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "OPTIONS")
  set(sources
    kernels/cells.cpp
    kernels/copy.cpp
    kernels/depthwise.cpp
    kernels/float_table.cpp
    kernels/gemm_blocks.cpp
    kernels/gemm_f32.cpp
    kernels/halves.cpp
    kernels/int8_winograd.cpp
    kernels/kv_cache.cpp
    kernels/maps.cpp
    kernels/pool.cpp
    kernels/quantization.cpp
    kernels/reduce.cpp
    kernels/requantize.cpp
    kernels/rows.cpp
    kernels/winograd.cpp
    plugin.cpp)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/)
  backplane_add_plugin(${name} ${arg_UNPARSED_ARGUMENTS}
    VERSION ${PROJECT_VERSION} FAMILY cpu ABI_MINOR 1 SOURCES ${sources} gemm_kernels.cpp)
  target_include_directories(backplane_${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(backplane_${name} PRIVATE backplane_cpu_common)
  target_compile_options(backplane_${name} PRIVATE
    -ffp-contract=fast -fno-math-errno -fno-trapping-math)
  if(NOT BACKPLANE_SANITIZE)
    target_compile_options(backplane_${name} PRIVATE -O2 -ftree-vectorize)
  endif()
  target_compile_options(backplane_${name} PRIVATE ${arg_OPTIONS})
endfunction()
