# A project that uses Backplane as a stranger's would. .ci/install.sh copies it out of the checkout,
# and builds it once for each way of getting Backplane.
cmake_minimum_required(VERSION 3.25)
project(Stranger LANGUAGES C)

if(NOT ONLY_C)
  enable_language(CXX)
endif()

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(Backplane GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(Backplane)
elseif(SUBDIRECTORY)
  add_subdirectory(${SUBDIRECTORY} _deps/backplane-build)
else()
  find_package(Backplane REQUIRED COMPONENTS core nn)
endif()

add_link_options(LINKER:--as-needed)
add_executable(c_host host.c)
target_link_libraries(c_host PRIVATE Backplane::core)

if(ONLY_C)
  backplane_bundle(c_host)
else()
  set(CMAKE_CXX_STANDARD 17)
  add_executable(cpp_host host.cpp)
  target_link_libraries(cpp_host PRIVATE Backplane::nn)

  backplane_add_plugin(own VERSION 1.0.0 FAMILY own PRIORITY 1
                       SOURCES core/isolation/fragile_plugin.cpp core/isolation/relu_on_cpu.c)
  target_compile_definitions(backplane_own PRIVATE FRAGILE_RELU=own_relu)
  backplane_bundle(cpp_host PLUGINS cpu_generic own COMPONENT application)
endif()
