// What every function of a C API does at its edge. Like object.h, it is for libraries built on the
// core, and applications have no use for it.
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

/// Reads options that start with their size. What an older host lacks is zero, and what a newer
/// host has set beyond them is an error, since ignoring it could be unsafe.
template <class Options>
Options read_sized(const Options* given) {
  constexpr std::uint32_t largest = 4096;
  Options options{};
  if (given == nullptr) return options;
  if (given->size < 2 * sizeof given->size || given->size > largest) {
    fail(BP_INVALID_ARGUMENT, "the options' size is ", given->size, "; set it to their sizeof");
  }
  std::memcpy(&options, given, std::min<std::size_t>(given->size, sizeof options));
  for (std::size_t i = sizeof options; i < given->size; ++i) {
    if (reinterpret_cast<const char*>(given)[i] != 0) {
      fail(BP_UNSUPPORTED, "an option is set that Backplane ", bp_version(), " does not know");
    }
  }
  return options;
}

/// Writes as much of a struct that starts with its size as `room` bytes hold.
template <class Result>
void write_sized(Result value, void* target, std::uint32_t room) {
  if (room < 2 * sizeof value.size) {
    fail(BP_INVALID_ARGUMENT, "the result's size is ", room, "; set it to its sizeof");
  }
  value.size = std::min<std::uint32_t>(room, sizeof value);
  std::memcpy(target, &value, value.size);
}

template <class Result>
void write_sized(const Result& value, Result* target) {
  write_sized(value, target, required(target, "result").size);
}

inline void write_text(std::string_view value, char* text, std::size_t capacity,
                       std::size_t* length) {
  copy_text(value, required_array(text, capacity, "text").data(), capacity);
  if (length != nullptr) *length = value.size();
}

}  // namespace backplane::core
