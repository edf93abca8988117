add_executable(backplane_train_step train_step.cpp)
target_include_directories(backplane_train_step PRIVATE ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(backplane_train_step PRIVATE Backplane::nn)
