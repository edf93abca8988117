target_sources(backplane_core PRIVATE
  cpu.cpp cuda_driver.cpp vendor_libraries.cpp version.cpp wire.cpp)
