#pragma once

#include <backplane/abi/tensor_type.hpp>
#include <cstdint>
#include <string_view>
#include <vector>

namespace backplane::cli {

/// A dense, row-major tensor in this machine's byte order.
struct HostTensor {
  HostTensor() = default;
  /// All zeros.
  explicit HostTensor(const TensorType& of) : type(of), bytes(of.bytes()) {}

  /// An element by its row-major index, whatever the type.
  double at(std::int64_t index) const;
  /// Rounds to the nearest value of the type, which for an integer type must be in range.
  void set(std::int64_t index, double value);

  std::string_view view() const { return {bytes.data(), bytes.size()}; }

  TensorType type;
  std::vector<char> bytes;
};

/// The same values in a floating-point type. Throws if a finite one is too large for it.
HostTensor convert(const HostTensor& tensor, bp_element element);

}  // namespace backplane::cli
