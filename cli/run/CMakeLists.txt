find_path(BACKPLANE_STB_INCLUDE_DIR stb_image.h PATH_SUFFIXES stb REQUIRED)

target_sources(backplane_commands PRIVATE
  file_bytes.cpp
  host_tensor.cpp
  inputs.cpp
  labels.cpp
  npy.cpp
  picture.cpp
  picture_tensor.cpp
  prepared.cpp
  run.cpp
  steps.cpp
  summary.cpp)
target_include_directories(backplane_commands SYSTEM PRIVATE ${BACKPLANE_STB_INCLUDE_DIR})
target_link_libraries(backplane_commands PUBLIC Backplane::nn)
