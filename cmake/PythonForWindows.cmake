# Stands in for find_package(Python) in a cross build. BACKPLANE_WINDOWS_PYTHON is an installation of
# Python 3.12 for Windows, and Python_EXECUTABLE one for this machine that has nanobind.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)

set(Python_VERSION 3.12)
set(Python_SOABI cp312-win_amd64)
set(Python_SOSABI "")
set(Python_INCLUDE_DIRS ${BACKPLANE_WINDOWS_PYTHON}/include)
foreach(module Module SABIModule)
  add_library(Python::${module} INTERFACE IMPORTED)
  # pyconfig.h works out the word size only for MSVC.
  target_compile_definitions(Python::${module} INTERFACE MS_WIN64)
  target_include_directories(Python::${module} INTERFACE ${Python_INCLUDE_DIRS})
endforeach()
target_link_libraries(Python::Module INTERFACE ${BACKPLANE_WINDOWS_PYTHON}/python312.dll)
target_link_libraries(Python::SABIModule INTERFACE ${BACKPLANE_WINDOWS_PYTHON}/libs/python3.lib)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE BOTH)
