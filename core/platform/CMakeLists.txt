target_sources(backplane_core PRIVATE
  channel.cpp child_process.cpp elf.cpp file.cpp image.cpp library.cpp shared_memory.cpp system.cpp)
