// What NVIDIA calls its files on this system, and where its installers put them.
#pragma once

#include <backplane/abi/error.hpp>

#include "probe/version.hpp"

namespace backplane::core::cuda {

#if defined(_WIN32)

inline constexpr const char* driver_soname = "nvcuda.dll";

/// What the name of any release's file starts with.
inline std::string stem_of(std::string_view name) { return concat(name, "64_"); }

/// Such as "cudnn64_9.dll".
inline std::string soname_of(std::string_view name, const Version& version) {
  const bool has_minor = name == "cudart" && version.major() <= 11;
  const std::string minor = has_minor ? concat(version.major() == 11 ? 0 : version.minor()) : "";
  return concat(stem_of(name), version.major(), minor, ".dll");
}

/// Under a toolkit, a conda prefix or a package of pip's.
inline constexpr const char* library_folders[] = {"bin", "bin/x64", "bin/x86_64", "Library/bin"};

/// cuDNN would look for its parts on PATH.
inline constexpr bool cudnn_finds_its_parts = false;

#else

inline constexpr const char* driver_soname = "libcuda.so.1";

inline std::string stem_of(std::string_view name) { return concat("lib", name, ".so."); }

/// Such as "libcudnn.so.9".
inline std::string soname_of(std::string_view name, const Version& version) {
  std::string soname = concat(stem_of(name), version.major());
  if (name != "cudart" || version.major() > 11) return soname;
  return concat(soname, ".", version.major() == 11 ? 0 : version.minor());
}

inline constexpr const char* library_folders[] = {"lib", "lib64"};
inline constexpr bool cudnn_finds_its_parts = true;

#endif

}  // namespace backplane::core::cuda
