backplane_add_test(train_test
  SOURCES export_test.cpp gradient_test.cpp trainer_test.cpp
  LIBRARIES Backplane::nn
  NEEDS ${backplane_plugins})

add_executable(train_c_host c_host.c)
target_link_libraries(train_c_host PRIVATE Backplane::nn)
add_test(NAME Training.WorksFromC COMMAND train_c_host)

# The C++ half of parity.py.
add_executable(train_driver driver.cpp)
target_include_directories(train_driver PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(train_driver PRIVATE Backplane::nn backplane_test_support)
target_compile_options(train_driver PRIVATE -O0)
