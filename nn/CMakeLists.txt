find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)

add_library(backplane_nn_headers INTERFACE)
target_include_directories(backplane_nn_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(backplane_nn_headers INTERFACE Backplane::core)

# The internals, which the library and white-box tests share.
add_library(backplane_nn_internal STATIC
  onnx/tensor.cpp)
target_include_directories(backplane_nn_internal PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(backplane_nn_internal SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(backplane_nn_internal PUBLIC backplane_nn_headers Threads::Threads)

backplane_add_library(backplane_nn api/model.cpp)
add_library(Backplane::nn ALIAS backplane_nn)
target_include_directories(backplane_nn PRIVATE ${PROJECT_SOURCE_DIR}/core/api)
target_compile_definitions(backplane_nn PRIVATE BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane_nn PUBLIC backplane_nn_headers PRIVATE backplane_nn_internal)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/train/CMakeLists.txt)
  add_subdirectory(train)
endif()
