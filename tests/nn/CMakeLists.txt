function(add_picky_plugin name traits)
  backplane_add_plugin(${name} VERSION 1.0.0 FAMILY picky PRIORITY 1 ABI_MINOR 1
                       SOURCES picky_plugin.cpp
                       OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/picky)
  target_compile_definitions(backplane_${name} PRIVATE PICKY_TRAITS=${traits})
  target_link_libraries(backplane_${name} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

add_picky_plugin(picky_host BP_TRAIT_HOST_MEMORY)
add_picky_plugin(picky_remote 0)

backplane_add_test(nn_test
  SOURCES fuzz_test.cpp onnx_builder.cpp onnx_fuzzer.cpp passes_test.cpp reader_test.cpp
          rewrites_test.cpp
  LIBRARIES Backplane::nn backplane_nn_internal NEEDS ${backplane_plugins})
backplane_add_test(session_test LABELS lifetime
  SOURCES custom_test.cpp onnx_builder.cpp regions_test.cpp session_test.cpp stream_test.cpp
  LIBRARIES Backplane::nn fake_vendor
  NEEDS backplane_cpu_generic backplane_picky_host backplane_picky_remote backplane_slow)
backplane_add_test(generator_test LABELS lifetime
  SOURCES generator_test.cpp onnx_builder.cpp LIBRARIES Backplane::nn
  NEEDS backplane_cpu_generic backplane_picky_remote backplane_helper)
backplane_add_allocation_test(session_allocation_test WATCHES backplane_nn backplane
  SOURCES allocation_test.cpp onnx_builder.cpp NEEDS backplane_cpu_generic backplane_picky_remote)
backplane_add_test(onnx_test
  SOURCES checks_test.cpp models_test.cpp onnx_builder.cpp onnx_suite_test.cpp operators_test.cpp
  LIBRARIES Backplane::nn backplane_commands NEEDS ${backplane_plugins})
add_subdirectory(train)

if(BACKPLANE_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(onnx_fuzzer onnx_fuzzer.cpp)
  target_link_libraries(onnx_fuzzer PRIVATE backplane_nn_internal -fsanitize=fuzzer)
endif()
