set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(gpu_inference inference.cpp)
target_link_libraries(gpu_inference PRIVATE Backplane::nn Threads::Threads)

add_executable(gpu_sweep sweep.cpp)
target_link_libraries(gpu_sweep PRIVATE Backplane::nn)
