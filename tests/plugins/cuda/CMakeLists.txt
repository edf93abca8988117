add_test(NAME CudaTargets.FollowTheToolkitAndThisMachinesGpus
         COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/targets_test.cmake)

if(NOT TARGET backplane_cuda)
  return()
endif()
find_package(CUDAToolkit REQUIRED)

# The plugin once more, with each call that simulated_gpu.cpp wraps diverted to it.
add_library(simulated_gpu MODULE simulated_gpu.cpp $<TARGET_OBJECTS:backplane_cuda>)
file(STRINGS simulated_gpu.cpp wrapped REGEX "^WRAP")
string(REGEX MATCHALL "cu[A-Za-z]+" wrapped "${wrapped}")
list(TRANSFORM wrapped PREPEND LINKER:--wrap=)
target_link_options(simulated_gpu PRIVATE ${wrapped} $<TARGET_PROPERTY:backplane_cuda,LINK_OPTIONS>)
target_link_libraries(simulated_gpu PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
set_target_properties(simulated_gpu PROPERTIES
  OUTPUT_NAME backplane_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/simulated_gpu)

backplane_add_test(cuda_test
  SOURCES attention_test.cpp convolution_test.cpp decoder_test.cpp extremes_test.cpp fusion_test.cpp
          host_test.cpp mobile_test.cpp other_gpus_test.cpp quantized_test.cpp recurrent_test.cpp
          rows_test.cpp training_test.cpp
  LIBRARIES backplane CUDA::cudart_static
  NEEDS backplane_cuda simulated_gpu backplane_cpu_generic backplane_helper)

# What the plugin decides, for GPUs that are only described. These tests need none.
backplane_add_test(cuda_decisions_test
  SOURCES decisions_test.cpp planning_test.cpp $<TARGET_OBJECTS:backplane_cuda>
  LIBRARIES backplane CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY})
target_include_directories(cuda_decisions_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins/cuda)
