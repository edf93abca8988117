target_sources(backplane_core PRIVATE
  machine.cpp vendor.cpp version.cpp
  cuda/driver.cpp cuda/judge.cpp cuda/libraries.cpp cuda/needs.cpp cuda/report.cpp cuda/search.cpp
  cuda/vendor.cpp cuda/wire.cpp
  vulkan/driver.cpp vulkan/facts.cpp vulkan/judge.cpp vulkan/needs.cpp vulkan/vendor.cpp)
