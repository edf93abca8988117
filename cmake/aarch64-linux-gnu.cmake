# A toolchain file for Debian's and Ubuntu's g++-aarch64-linux-gnu. Name the directories that hold
# AArch64 builds of zlib and GoogleTest in CMAKE_PREFIX_PATH; the other dependencies are headers.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)

# Boost keeps its CMake package with the build machine's libraries, though only headers are needed.
set(Boost_NO_BOOST_CMAKE ON)
