# What `cpack` makes: one tarball, and the Debian packages backplane, backplane-dev and
# backplane-cuda. For Windows it makes a zip, and for macOS only the tarball.

if(WIN32)
  set(CPACK_GENERATOR ZIP)
  set(system windows)
  # The Python package has a component of its own, which goes into its wheel.
  foreach(component runtime development cuda)
    list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} ${PROJECT_NAME} ${component} /)
  endforeach()
elseif(APPLE)
  set(CPACK_GENERATOR TGZ)
  set(system macos)
else()
  set(CPACK_GENERATOR TGZ DEB)
  set(system linux)
endif()
set(CPACK_PACKAGE_NAME backplane)
set(CPACK_PACKAGE_VENDOR "The Backplane project")
set(CPACK_PACKAGE_CONTACT "The Backplane project")
set(CPACK_PACKAGE_FILE_NAME backplane-${PROJECT_VERSION}-${system}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)

set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME backplane)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The libraries, the CPU and Vulkan plugins and the backplane command.")
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_SUGGESTS "backplane-cuda, libvulkan1")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME backplane-dev)
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The headers, the plugin kit and the build files.")
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "backplane (= ${PROJECT_VERSION})")

# NVIDIA's libraries come from many places besides apt, and `backplane doctor` names what is missing.
set(CPACK_DEBIAN_CUDA_PACKAGE_NAME backplane-cuda)
set(CPACK_DEBIAN_CUDA_DESCRIPTION "The plugin for NVIDIA GPUs. Hosts use it without any change.")
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "backplane (>= ${PROJECT_VERSION})")

include(CPack)
