target_sources(backplane_core PRIVATE
  channel.cpp child_process.cpp cores.cpp elf.cpp exit_hook.cpp file.cpp fork_generation.cpp
  image.cpp library.cpp processor.cpp shared_memory.cpp system.cpp)
