if(BACKPLANE_SANITIZE)
  add_compile_options(-O1)
endif()

add_subdirectory(cpu_common)
add_subdirectory(cpu_generic)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_subdirectory(cpu_avx2)
  add_subdirectory(cpu_avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64|ARM64)$")
  add_subdirectory(cpu_neon)
endif()

if(BACKPLANE_CUDA AND WIN32)
  include(${PROJECT_SOURCE_DIR}/cmake/CudaForWindows.cmake)
elseif(BACKPLANE_CUDA AND LINUX)
  add_subdirectory(cuda)
endif()

option(BACKPLANE_VULKAN "Build the Vulkan plugin, if glslang and Vulkan's headers are found" ON)
if(BACKPLANE_VULKAN)
  add_subdirectory(vulkan)
endif()
