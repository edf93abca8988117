add_executable(backplane_helper main.cpp)
target_link_libraries(backplane_helper PRIVATE backplane_core)
if(LINUX)
  target_link_options(backplane_helper PRIVATE "LINKER:--gc-sections")
endif()
set_target_properties(backplane_helper PROPERTIES
  OUTPUT_NAME backplane-helper RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(backplane backplane_helper)
