#include "platform/resources.hpp"

#include <windows.h>
// It needs the one above.
#include <tlhelp32.h>

#include "platform/windows/win32.hpp"

namespace backplane::core {

std::size_t thread_count() {
  const Descriptor snapshot = adopt(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0));
  THREADENTRY32 thread{};
  thread.dwSize = sizeof thread;
  std::size_t count = 0;
  for (BOOL more = Thread32First(handle_of(snapshot), &thread); more;
       more = Thread32Next(handle_of(snapshot), &thread)) {
    if (thread.th32OwnerProcessID == GetCurrentProcessId()) ++count;
  }
  return count;
}

std::size_t descriptor_count() {
  // Wine does not count them, but on both systems handles are small multiples of four.
  constexpr int max_handle = 4 * 2048;
  std::size_t count = 0;
  DWORD flags = 0;
  for (int number = 4; number < max_handle; number += 4) {
    if (GetHandleInformation(handle_of(number), &flags)) ++count;
  }
  return count;
}

bool is_loaded(const char* name) noexcept try {
  return find_module(name) != nullptr;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace backplane::core
