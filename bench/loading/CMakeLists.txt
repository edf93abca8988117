find_package(benchmark REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

add_executable(manifests manifests.cpp)
target_link_libraries(manifests PRIVATE backplane_core benchmark::benchmark_main)
target_compile_definitions(manifests PRIVATE
  PLUGIN_FILE="$<TARGET_FILE:backplane_cpu_generic>" HELPER_FILE="$<TARGET_FILE:backplane_helper>")
add_dependencies(manifests backplane_cpu_generic backplane_helper)

add_executable(first_result first_result.cpp)
target_link_libraries(first_result PRIVATE Backplane::core)
