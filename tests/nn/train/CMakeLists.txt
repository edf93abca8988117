backplane_add_test(train_test
  SOURCES device_choice_test.cpp export_test.cpp fault_test.cpp fine_tuning_test.cpp
          gradient_test.cpp passes_test.cpp trainer_test.cpp ../onnx_builder.cpp
  LIBRARIES Backplane::nn backplane_nn_internal
  NEEDS ${backplane_plugins} backplane_picky_remote backplane_picky_first)

# A partial plugin that outranks the shipped CPU plugins.
backplane_add_plugin(picky_first VERSION 1.0.0 FAMILY cpu PRIORITY 50 ABI_MINOR 1
                     SOURCES ../picky_plugin.cpp
                     OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/picky_first)
target_compile_definitions(backplane_picky_first PRIVATE PICKY_TRAITS=BP_TRAIT_HOST_MEMORY)
target_link_libraries(backplane_picky_first PRIVATE ${CMAKE_DL_LIBS})

add_executable(train_c_host c_host.c)
target_link_libraries(train_c_host PRIVATE Backplane::nn)
add_test(NAME Training.WorksFromC COMMAND train_c_host)

# The C++ half of parity.py.
add_executable(train_driver driver.cpp)
target_include_directories(train_driver PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(train_driver PRIVATE Backplane::nn backplane_test_support)
