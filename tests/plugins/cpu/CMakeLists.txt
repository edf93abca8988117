add_subdirectory(wide)

backplane_add_test(cpu_test
  SOURCES harness.cpp kernels_test.cpp plans_test.cpp
  LIBRARIES backplane
  NEEDS backplane_cpu_generic backplane_cpu_wide backplane_helper)

if(TARGET backplane_cpu_avx2)
  add_dependencies(cpu_test backplane_cpu_avx2 backplane_cpu_avx512)
endif()
