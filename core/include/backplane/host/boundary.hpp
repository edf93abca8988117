// What every function of a C API does at its edge. Like object.h, it is shared with
// libbackplane_nn, and is not installed.
#pragma once

#include <backplane/host/object.h>

#include <algorithm>
#include <backplane/abi/error.hpp>
#include <backplane/abi/span.hpp>
#include <cstring>

namespace backplane::core {

/// Runs the body of a C function, and turns what it throws into a status and bp_last_error.
template <class Body>
bp_status guarded(Body&& body) noexcept {
  return capture_status(body, bp_set_last_error);
}

/// For a number from a newer host, such as an operator's.
[[noreturn]] inline void refuse_unknown(std::int64_t number, const char* kind) {
  fail(BP_UNSUPPORTED, number, " is no ", kind, " that this release knows");
}

inline bp_precision known_precision(bp_precision precision) {
  if (precision > BP_PRECISION_BF16) refuse_unknown(precision, "precision");
  return precision;
}

inline bp_element known_element(bp_element element) {
  if (element == 0) fail(BP_INVALID_ARGUMENT, "its element type is not set");
  if (bp_element_size(element) == 0) refuse_unknown(element, "element type");
  return element;
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) fail(BP_INVALID_ARGUMENT, "the argument '", name, "' is NULL");
  return *pointer;
}

inline std::string_view required_text(const char* text, const char* name) {
  return &required(text, name);
}

template <class T>
Span<T> required_array(T* first, std::size_t count, const char* name) {
  return count == 0 ? Span<T>() : Span<T>(&required(first, name), count);
}

/// The same as guarded, for a body that returns a new handle.
template <class Body>
bp_status guarded_create(bp_handle* result, Body&& body) noexcept {
  return guarded([&] {
    required(result, "result") = 0;
    *result = body();
  });
}

/// A struct's size in the first release that had it, which is the least that a host can give. A
/// struct that grows needs a specialization.
template <class Struct>
inline constexpr std::size_t first_size = sizeof(Struct);

template <class Struct>
void require_size(std::uint32_t size, const char* name) {
  constexpr std::uint32_t largest = 4096;
  if (size < first_size<Struct> || size > largest) {
    fail(BP_INVALID_ARGUMENT, name, " is ", size, "; set it to the sizeof the struct");
  }
}

/// Reads options that start with their size. What an older host lacks is zero, and what a newer
/// host has set is an error, since ignoring it could be unsafe.
template <class Options>
Options read_sized(const Options* given, [[maybe_unused]] std::uint32_t known_flags = 0) {
  Options options{};
  if (given == nullptr) return options;
  require_size<Options>(given->size, "the options' size");
  std::memcpy(&options, given, std::min<std::size_t>(given->size, sizeof options));
  bool unknown = false;
  if constexpr (requires { options.flags; }) unknown |= (options.flags & ~known_flags) != 0;
  if constexpr (requires { options.reserved; }) unknown |= options.reserved != 0;
  for (std::size_t i = sizeof options; i < given->size; ++i) {
    unknown |= reinterpret_cast<const char*>(given)[i] != 0;
  }
  if (unknown) {
    fail(BP_UNSUPPORTED, "an option or flag is set that Backplane ", bp_version(),
         " does not know");
  }
  return options;
}

/// Writes as much of a struct as `room` bytes hold, and zeros in what a newer host has beyond it.
template <class Result>
void write_within(Result value, void* target, std::uint32_t room) {
  const std::uint32_t known = std::min<std::uint32_t>(room, sizeof value);
  if constexpr (requires { value.size; }) value.size = known;
  std::memset(target, 0, room);
  std::memcpy(target, &value, known);
}

/// Fills a struct that starts with its size.
template <class Result>
void write_sized(const Result& value, Result* target) {
  require_size<Result>(required(target, "result").size, "the result's size");
  write_within(value, target, target->size);
}

/// Fills one item of an array whose items lie `stride` bytes apart.
template <class Result>
void write_item(const Result& value, Result* items, std::size_t index, std::uint32_t stride) {
  require_size<Result>(stride, "the stride");
  write_within(value, reinterpret_cast<char*>(items) + index * stride, stride);
}

inline void write_text(std::string_view value, char* text, std::size_t capacity,
                       std::size_t* length) {
  copy_text(value, required_array(text, capacity, "text").data(), capacity);
  if (length != nullptr) *length = value.size();
}

}  // namespace backplane::core
