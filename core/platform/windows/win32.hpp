// What the files of this folder share.
#pragma once

#include <backplane/abi/types.h>
#include <windows.h>

#include <string>

#include "platform/channel.hpp"

namespace backplane::core {

/// Null for -1.
inline HANDLE handle_of(int number) { return number < 0 ? nullptr : LongToHandle(number); }
inline HANDLE handle_of(const Descriptor& descriptor) { return handle_of(descriptor.get()); }

/// Takes the result of a call, which may be null or INVALID_HANDLE_VALUE.
inline Descriptor adopt(HANDLE handle) {
  return Descriptor(handle == nullptr ? -1 : static_cast<int>(HandleToLong(handle)));
}

std::wstring widen(std::string_view text);
std::string narrow(std::wstring_view text);

/// Absolute, and in the form that lifts the limit of 260 characters where that is needed.
std::wstring system_path(const std::string& path);
/// The way back, with forward slashes.
std::string portable_path(std::wstring_view path);

/// The text from a call that takes a buffer and its size, and gives a length below that size if the
/// text did fit. Empty if it fails.
template <class Call>
std::wstring text_from(Call&& call) {
  for (std::wstring text(MAX_PATH, L'\0');; text.resize(4 * text.size())) {
    const DWORD length = call(text.data(), static_cast<DWORD>(text.size()));
    if (length >= text.size()) continue;
    text.resize(length);
    return text;
  }
}

/// The module that this process has under that path or name, or null.
HMODULE find_module(const std::string& name);
/// The file of a loaded module, or with null the program's.
std::string file_of(HMODULE module);

/// The system's words for an error.
std::string system_message(DWORD error = GetLastError());
/// Throws a Shortage, saying that the `action` failed, if the error stands for one.
void check_shortage(DWORD error, const std::string& action);
/// Throws that Shortage, or else an Error, with the action and the words for the latest error.
[[noreturn]] void fail_system(bp_status status, const char* action, const std::string& object = {});

/// Rounded up, as the waiting functions take it.
DWORD milliseconds_until(Deadline deadline) noexcept;

/// Makes those that are missing on the way, as far as it can.
void make_directories(const std::string& path);

/// False, with the cause as the latest error, unless all was written.
bool write_all(const Descriptor& file, std::string_view bytes);

/// Gives what an overlapped pipe has, after waiting for something. Nothing comes once its other end
/// is gone, the deadline has passed, or `alarm` is signalled.
std::size_t read_pipe(HANDLE pipe, void* target, std::size_t count, Deadline deadline,
                      HANDLE alarm) noexcept;

}  // namespace backplane::core
