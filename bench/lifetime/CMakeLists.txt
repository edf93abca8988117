add_executable(backplane_overhead overhead.cpp)
target_link_libraries(backplane_overhead PRIVATE Backplane::core backplane_core)

add_executable(backplane_soak soak.cpp)
target_link_libraries(backplane_soak PRIVATE Backplane::nn Threads::Threads)
