# A toolchain file that links for macOS from Linux, with Zig's Clang and its stubs of the system's
# libraries. .ci/macos.sh prepares BACKPLANE_MACOS_TOOLS, and BACKPLANE_MACOS_CPU is arm64 or
# x86_64. On a Mac, no toolchain file is needed.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR ${BACKPLANE_MACOS_CPU})
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES BACKPLANE_MACOS_CPU BACKPLANE_MACOS_TOOLS)

set(CMAKE_C_COMPILER ${BACKPLANE_MACOS_TOOLS}/bin/${BACKPLANE_MACOS_CPU}-clang)
set(CMAKE_CXX_COMPILER ${BACKPLANE_MACOS_TOOLS}/bin/${BACKPLANE_MACOS_CPU}-clang++)
find_program(CMAKE_AR llvm-ar-19 REQUIRED)
find_program(CMAKE_RANLIB llvm-ranlib-19 REQUIRED)
find_program(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool-19 REQUIRED)
set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)

set(CMAKE_FIND_ROOT_PATH ${BACKPLANE_MACOS_TOOLS}/zlib)
include(${CMAKE_CURRENT_LIST_DIR}/BorrowedHeaders.cmake)
