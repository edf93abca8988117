#pragma once

#include "probe/cuda/facts.hpp"

namespace backplane::core::cuda {

/// Loads a library for the life of the process, and gives its file. Throws LinkError.
std::string open_for_good(const std::string& path_or_soname);

/// The files beside a library that it opens by name, with an empty one for each that is missing.
std::vector<std::string> parts_of_library(const std::string& path);

/// Loads the library likewise, and asks for its versions. No GPU is touched.
VendorLibrary probe_vendor_library(std::string_view name, const std::string& path);

/// Only the versions, of a library that has passed the probe in another process.
VendorLibrary identify_vendor_library(std::string_view name, const std::string& path);

/// The directories that may hold vendor libraries under `root`, which is a plain directory, a
/// Python site-packages, a virtual environment, a conda prefix or a CUDA toolkit.
std::vector<std::string> vendor_directories(const std::string& root);

/// The roots that the environment points to.
std::vector<std::string> environment_roots();

}  // namespace backplane::core::cuda
