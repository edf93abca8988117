// NumPy's .npy format. Errors speak of the file as "it", and the caller says which.
#pragma once

#include <string>
#include <string_view>

#include "host_tensor.hpp"

namespace backplane::cli {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// Takes versions 1.0 to 3.0, C or Fortran order, and either byte order.
HostTensor parse_npy(std::string_view file);

/// What precedes the elements in a file. The type must not be bfloat16, which NumPy lacks.
std::string npy_header(const TensorType& type);

}  // namespace backplane::cli
