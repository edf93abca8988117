add_library(backplane_abi INTERFACE)
add_library(Backplane::abi ALIAS backplane_abi)
target_include_directories(backplane_abi INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
