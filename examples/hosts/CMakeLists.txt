# Builds as part of Backplane, or on its own against an installation.
cmake_minimum_required(VERSION 3.25)
project(BackplaneHosts LANGUAGES C CXX)

if(NOT TARGET Backplane::nn)
  find_package(Backplane REQUIRED)
endif()

foreach(language c cpp)
  add_executable(classify_${language} classify.${language})
  target_link_libraries(classify_${language} PRIVATE Backplane::nn)
endforeach()
