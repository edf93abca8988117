cmake_minimum_required(VERSION 3.25)
project(ReluPlugin LANGUAGES C)

if(NOT TARGET Backplane::abi)
  find_package(Backplane REQUIRED)
endif()

# A priority above that of the shipped CPU plugins makes hosts choose this one.
backplane_add_plugin(relu VERSION 1.0.0 FAMILY cpu PRIORITY 50 SOURCES relu.c
                     OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(backplane_relu PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-Wno-unused-parameter>)
