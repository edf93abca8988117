add_subdirectory(cpu_generic)

if(BACKPLANE_CUDA)
  add_subdirectory(cuda)
endif()
