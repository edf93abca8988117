add_subdirectory(fixtures)

add_executable(asking_host fixtures/asking_host.cpp)
target_link_libraries(asking_host PRIVATE Backplane::core)

backplane_add_test(loader_test
  SOURCES abi_growth_test.cpp cuda_stack_test.cpp doctor_test.cpp files_test.cpp fixtures.cpp
          judge_test.cpp readers_test.cpp trial_cache_test.cpp trial_test.cpp
          $<IF:$<PLATFORM_ID:Windows>,dll_test.cpp,shortage_test.cpp>
  LIBRARIES Backplane::core backplane_core
  NEEDS asking_host loader_fixtures backplane_cli backplane_cpu_generic)
if(BACKPLANE_SANITIZE)
  target_compile_definitions(loader_test PRIVATE BACKPLANE_SANITIZED)
endif()
