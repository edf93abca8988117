# For a toolchain file: lends a cross build this machine's header-only libraries, through a prefix
# of links, since /usr/include itself would bring the wrong C library.
set(borrowed ${CMAKE_BINARY_DIR}/borrowed)
get_property(is_compiler_check GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT is_compiler_check)
  file(MAKE_DIRECTORY ${borrowed}/include)
  foreach(name boost CLI nlohmann protozero stb)
    file(CREATE_LINK /usr/include/${name} ${borrowed}/include/${name} SYMBOLIC)
  endforeach()
  # A package's CMake files find the headers from their own place, so these are copies.
  foreach(directory lib/cmake share/cmake)
    file(GLOB packages /usr/${directory}/CLI11 /usr/${directory}/nlohmann_json)
    file(COPY ${packages} DESTINATION ${borrowed}/${directory})
  endforeach()
endif()

list(APPEND CMAKE_FIND_ROOT_PATH ${borrowed})
list(APPEND CMAKE_PREFIX_PATH /)
foreach(kind INCLUDE LIBRARY PACKAGE)
  set(CMAKE_FIND_ROOT_PATH_MODE_${kind} ONLY)
endforeach()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(Boost_NO_BOOST_CMAKE ON)
set(BACKPLANE_GOOGLETEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's sources")
