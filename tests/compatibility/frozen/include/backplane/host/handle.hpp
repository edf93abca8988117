#pragma once

#include <backplane/host/handle.h>

#include <backplane/abi/error.hpp>
#include <string>
#include <utility>

namespace backplane {

/// Throws the failure of a C API call.
inline void check(bp_status status) {
  if (status != BP_OK) throw Error(status, bp_last_error());
}

/// Owns one handle. Destroying it is safe at any time, even in a global after main has returned.
class Handle {
 public:
  Handle() = default;
  explicit Handle(bp_handle adopted) noexcept : handle_(adopted) {}
  /// A count is no handle.
  explicit Handle(int) = delete;
  explicit Handle(unsigned) = delete;
  Handle(Handle&& other) noexcept : handle_(other.detach()) {}
  Handle& operator=(Handle&& other) noexcept {
    reset(other.detach());
    return *this;
  }
  ~Handle() { reset(); }

  bp_handle handle() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_ != 0; }

  void reset(bp_handle adopted = 0) noexcept {
    if (handle_ != 0) bp_release(handle_);
    handle_ = adopted;
  }
  /// The caller now has to release the handle.
  bp_handle detach() noexcept { return std::exchange(handle_, 0); }

 private:
  bp_handle handle_ = 0;
};

namespace detail {

/// Calls a C function whose last parameter is its result.
template <class Result, class Function, class... Arguments>
Result get(Function function, Arguments... arguments) {
  Result result{};
  check(function(arguments..., &result));
  return result;
}

/// The same, for a result that starts with its size.
template <class Result, class Function, class... Arguments>
Result get_sized(Function function, Arguments... arguments) {
  Result result{};
  result.size = sizeof result;
  check(function(arguments..., &result));
  return result;
}

/// The same, for a function that ends in (text, capacity, length).
template <class Function, class... Arguments>
std::string get_text(Function function, Arguments... arguments) {
  std::size_t length = 0;
  check(function(arguments..., nullptr, 0, &length));
  std::string text(length, '\0');
  check(function(arguments..., text.data(), length + 1, nullptr));
  return text;
}

template <class Range>
std::uint32_t count_of(const Range& range) {
  return static_cast<std::uint32_t>(range.size());
}

}  // namespace detail
}  // namespace backplane
