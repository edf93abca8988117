// One run of a shader, as plain data.
#pragma once

#include <backplane/kit/plan/view.hpp>
#include <bit>
#include <cstring>
#include <vector>

#include "kernels/parameters.hpp"

namespace backplane::vulkan {

using kit::Layout;
using kit::Order;
using kit::View;
using kit::Views;

/// Shaders count in 32 bits, and may look a little past the end.
inline constexpr std::int64_t max_elements = INT32_MAX - (1 << 20);
/// Every storage starts at a multiple of this.
inline constexpr std::int64_t vector_bytes = 16;
inline constexpr int default_threads = 256;
/// The operands' addresses and the parameters together.
inline constexpr std::size_t max_step_bytes = 1024;
/// What touching an element in memory counts for, beside one multiply-add.
inline constexpr double work_per_element = 32;

constexpr std::int64_t divide_up(std::int64_t n, std::int64_t by) { return (n + by - 1) / by; }
constexpr std::int64_t round_up(std::int64_t n, std::int64_t to) { return divide_up(n, to) * to; }
/// The least power of two that holds n, within those bounds.
constexpr int power_of_two_for(std::int64_t n, int least, int most) {
  return static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(n, least, most))));
}

/// A specialization constant.
struct Setting {
  template <class Integer>
  Setting(Integer given) : value(static_cast<std::uint32_t>(given)) {}

  std::uint32_t value;
};

struct Dispatch {
  template <class Parameters>
  Dispatch(std::string name, Span<const Setting> settings, const Parameters& given)
      : shader(std::move(name)), parameters(sizeof given) {
    static_assert(sizeof given + max_operands * sizeof(std::uint64_t) <= max_step_bytes);
    for (const Setting setting : settings) constants.push_back(setting.value);
    std::memcpy(parameters.data(), &given, sizeof given);
  }

  Dispatch in_groups(std::int64_t count, int size, double total_work) && {
    groups = count;
    threads = size;
    work = total_work;
    return std::move(*this);
  }
  /// With a thread for each item, which touches that many elements.
  Dispatch for_each(std::int64_t items, std::int64_t elements = 1) && {
    return std::move(*this).in_groups(
        divide_up(items, default_threads), default_threads,
        static_cast<double>(items) * static_cast<double>(elements) * work_per_element);
  }

  std::string shader;
  std::vector<std::uint32_t> constants;  ///< The shader's own, in the order of their numbers.
  std::vector<std::byte> parameters;
  int threads = default_threads;
  std::int64_t groups = 0;
  double work = 0;  ///< Roughly, in multiply-adds.
};

/// The build of a shader that computes with that element type.
inline std::string shader_for(const char* name, bp_element element) {
  return concat(name, element == BP_F64 ? "_f64" : is_float(element) ? "_f32" : "_i64");
}

/// The type as which an element is moved, so that no bit of it changes.
inline bp_element as_bits(bp_element element) {
  if (element == BP_BOOL) return element;
  const std::size_t size = bp_element_size(element);
  return size == 8 ? BP_U64 : size == 4 ? BP_U32 : size == 2 ? BP_U16 : BP_U8;
}

}  // namespace backplane::vulkan
