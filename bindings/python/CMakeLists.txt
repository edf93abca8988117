# The native half of the Python package. pyproject.toml, at the top, makes a wheel of it.

if(BACKPLANE_WINDOWS_PYTHON)
  include(${PROJECT_SOURCE_DIR}/cmake/PythonForWindows.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS Development.SABIModule)
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(backplane_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN backplane
  native/arrays.cpp
  native/callbacks.cpp
  native/custom.cpp
  native/generator.cpp
  native/gpu_memory.cpp
  native/layers.cpp
  native/model.cpp
  native/module.cpp
  native/session.cpp
  native/streams.cpp
  native/trainer.cpp)
# nanobind's own sources are not held to this project's warnings.
get_target_property(nanobind_library backplane_python LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE -w)
target_link_libraries(backplane_python PRIVATE Backplane::nn backplane_os)
backplane_batch(backplane_python)

# The package as a wheel lays it out, for use from the build tree with PYTHONPATH=build/python.
set(package ${PROJECT_BINARY_DIR}/python/backplane)
set_target_properties(backplane_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS backplane/*.* backplane/onnxruntime)
foreach(path IN LISTS sources ITEMS ${PROJECT_BINARY_DIR}/bin)
  cmake_path(GET path FILENAME name)
  file(CREATE_LINK ${path} ${package}/${name} SYMBOLIC)
endforeach()

if(WIN32)
  # There, the libraries have to lie with whatever loads them.
  backplane_bundle(backplane_python DESTINATION backplane COMPONENT python)
  install(TARGETS backplane_cli DESTINATION backplane COMPONENT python)
elseif(SKBUILD)
  backplane_bundle(backplane_python DESTINATION backplane LIBRARY_DESTINATION backplane/lib)
  install(TARGETS backplane_cli DESTINATION backplane/bin)
endif()
