#include "host_tensor.hpp"

#include <backplane/abi/float16.hpp>
#include <cmath>
#include <cstring>

namespace backplane::cli {

double HostTensor::at(std::int64_t index) const {
  return visit_element(type.element, [&]<class T>(T value) {
    std::memcpy(&value, &bytes[static_cast<std::size_t>(index) * sizeof value], sizeof value);
    return static_cast<double>(
        static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(value));
  });
}

void HostTensor::set(std::int64_t index, double value) {
  visit_element(type.element, [&]<class T>(T stored) {
    if constexpr (std::is_class_v<T>) {
      stored = T(static_cast<float>(value));
    } else {
      stored = static_cast<T>(std::is_integral_v<T> ? std::round(value) : value);
    }
    std::memcpy(&bytes[static_cast<std::size_t>(index) * sizeof stored], &stored, sizeof stored);
  });
}

HostTensor convert(const HostTensor& tensor, bp_element element) {
  HostTensor converted({element, tensor.type.shape});
  const std::int64_t count = tensor.type.count();
  for (std::int64_t index = 0; index < count; ++index) {
    const double value = tensor.at(index);
    converted.set(index, value);
    if (std::isfinite(value) && !std::isfinite(converted.at(index))) {
      fail(BP_INVALID_ARGUMENT, "its element ", index, " is too large for ", element_name(element));
    }
  }
  return converted;
}

}  // namespace backplane::cli
