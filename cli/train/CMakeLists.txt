find_package(ZLIB REQUIRED)

target_sources(backplane_commands PRIVATE
  arrays.cpp classifier.cpp dataset.cpp folders.cpp idx.cpp loop.cpp pictures.cpp run_files.cpp
  run_state.cpp train.cpp transfer.cpp)
target_link_libraries(backplane_commands PUBLIC Backplane::nn PRIVATE ZLIB::ZLIB Threads::Threads)
