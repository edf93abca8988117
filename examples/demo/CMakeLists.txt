add_executable(backplane_demo demo.cpp)
target_link_libraries(backplane_demo PRIVATE Backplane::nn)
add_dependencies(backplane_demo backplane_cli backplane_helper ${backplane_plugins})
