find_package(Boost 1.74 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(backplane_headers INTERFACE)
target_include_directories(backplane_headers INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(backplane_headers INTERFACE Backplane::abi)

# The internals, which the library, the helper and white-box tests share.
add_library(backplane_core STATIC
  platform/cores.cpp
  platform/fork_generation.cpp
  runtime/services.cpp
  runtime/thread_pool.cpp)
target_include_directories(backplane_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(backplane_core PUBLIC
  BOOST_DLL_USE_STD_FS BACKPLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(backplane_core PUBLIC
  backplane_headers Boost::headers nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

backplane_add_library(backplane api/errors.cpp)
add_library(Backplane::core ALIAS backplane)
target_link_libraries(backplane PUBLIC backplane_headers PRIVATE backplane_core)

foreach(part platform probe loader helper graph runtime isolation api)
  add_subdirectory(${part})
endforeach()
