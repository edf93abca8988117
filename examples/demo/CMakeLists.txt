add_executable(backplane_demo demo.cpp)
target_link_libraries(backplane_demo PRIVATE Backplane::nn)
backplane_use_utf8(backplane_demo)
add_dependencies(backplane_demo backplane_cli backplane_helper ${backplane_plugins})
