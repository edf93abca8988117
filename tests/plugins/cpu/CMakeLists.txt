backplane_add_test(cpu_test
  SOURCES blocks_test.cpp halves_test.cpp harness.cpp kernels_test.cpp plans_test.cpp
          quantized_test.cpp recurrent_test.cpp special_values_test.cpp winograd_test.cpp
  LIBRARIES backplane
  NEEDS backplane_cpu_generic backplane_helper)
if(LINUX)
  target_sources(cpu_test PRIVATE amx_test.cpp)
endif()

if(TARGET backplane_cpu_avx2)
  add_dependencies(cpu_test backplane_cpu_avx2 backplane_cpu_avx512)
elseif(TARGET backplane_cpu_neon)
  add_dependencies(cpu_test backplane_cpu_neon)
endif()

# Under a sanitizer it would take longer than all other plugins together.
if(NOT BACKPLANE_SANITIZE)
  add_subdirectory(wide)
  add_dependencies(cpu_test backplane_cpu_wide)
  target_compile_definitions(cpu_test PRIVATE BACKPLANE_HAS_CPU_WIDE)
endif()
