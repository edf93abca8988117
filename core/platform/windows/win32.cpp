#include "platform/windows/win32.hpp"

#include <algorithm>
#include <backplane/abi/error.hpp>

#include "platform/file.hpp"
#include "platform/shortage.hpp"
#include "platform/thread.hpp"

extern "C" __declspec(dllimport) BOOL NTAPI RtlIsCriticalSectionLockedByThread(CRITICAL_SECTION*);

namespace backplane::core {
namespace {

constexpr std::wstring_view long_prefix = LR"(\\?\)";
constexpr std::wstring_view long_network_prefix = LR"(\\?\UNC\)";

}  // namespace

Descriptor::Descriptor(int adopted) noexcept : number_(adopted) {}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const DWORD error = GetLastError();
  CloseHandle(handle_of(number_));
  SetLastError(error);
}

std::wstring widen(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  const int size = static_cast<int>(text.size());
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string narrow(std::wstring_view text) {
  std::string bytes(3 * text.size(), '\0');
  const int size = static_cast<int>(text.size());
  bytes.resize(
      WideCharToMultiByte(CP_UTF8, 0, text.data(), size, bytes.data(), 3 * size, nullptr, nullptr));
  return bytes;
}

std::wstring system_path(const std::string& path) {
  const std::wstring given = widen(path);
  std::wstring full = text_from([&](wchar_t* text, DWORD size) {
    return GetFullPathNameW(given.c_str(), size, text, nullptr);
  });
  constexpr std::size_t longest_plain_directory = MAX_PATH - 13;
  if (full.size() <= longest_plain_directory || full.starts_with(long_prefix)) return full;
  if (full.starts_with(LR"(\\)")) return full.replace(0, 2, long_network_prefix);
  return full.insert(0, long_prefix);
}

std::string portable_path(std::wstring_view path) {
  std::string text = narrow(path);
  if (path.starts_with(long_network_prefix)) {
    text.replace(0, long_network_prefix.size(), "//");
  } else if (path.starts_with(long_prefix) && path.substr(long_prefix.size()).find(L':') == 1) {
    text.erase(0, long_prefix.size());
  }
  std::ranges::replace(text, '\\', '/');
  return text;
}

HMODULE find_module(const std::string& name) {
  return GetModuleHandleW((name_of(name) == name ? widen(name) : system_path(name)).c_str());
}

std::string file_of(HMODULE module) {
  return portable_path(
      text_from([&](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); }));
}

std::string system_message(DWORD error) {
  wchar_t words[512];
  constexpr DWORD flags =
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  std::string text = narrow({words, FormatMessageW(flags, nullptr, error, 0, words, 512, nullptr)});
  text.erase(text.find_last_not_of(". \r\n") + 1);
  return text.empty() ? concat("error ", error) : text;
}

void check_shortage(DWORD error, const std::string& action) {
  for (const DWORD shortage :
       {ERROR_TOO_MANY_OPEN_FILES, ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY,
        ERROR_NO_SYSTEM_RESOURCES, ERROR_COMMITMENT_LIMIT, ERROR_NOT_ENOUGH_QUOTA}) {
    if (error == shortage) throw Shortage(concat("cannot ", action, ": ", system_message(error)));
  }
}

void fail_system(bp_status status, const char* action, const std::string& object) {
  const DWORD error = GetLastError();
  const std::string whole = concat(action, object.empty() ? "" : " ", object);
  check_shortage(error, whole);
  fail(status, "cannot ", whole, ": ", system_message(error));
}

DWORD milliseconds_until(Deadline deadline) noexcept {
  if (deadline == Deadline::max()) return INFINITE;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now());
  return static_cast<DWORD>(std::clamp<std::int64_t>(left.count(), 0, INFINITE - 1));
}

bool write_all(const Descriptor& file, std::string_view bytes) {
  for (DWORD written = 0; !bytes.empty(); bytes.remove_prefix(written)) {
    const auto count = static_cast<DWORD>(std::min<std::size_t>(bytes.size(), 1U << 24U));
    if (!WriteFile(handle_of(file), bytes.data(), count, &written, nullptr)) return false;
  }
  return true;
}

// The lock has had this place in the process's environment block since the first 64-bit Windows.
bool holds_loader_lock() noexcept {
  const auto field = [](void* block, std::size_t offset) {
    return *reinterpret_cast<void**>(static_cast<char*>(block) + offset);
  };
  void* thread_block = nullptr;
  asm("movq %%gs:0x30, %0" : "=r"(thread_block));
  void* const lock = field(field(thread_block, 0x60), 0x110);
  return RtlIsCriticalSectionLockedByThread(static_cast<CRITICAL_SECTION*>(lock)) != 0;
}

}  // namespace backplane::core
