#include "platform/guarded_pages.hpp"

#include <windows.h>

namespace backplane::core {

std::size_t page_size() { return 4096; }

std::shared_ptr<void> map_with_guard_page(std::size_t bytes) {
  void* address = VirtualAlloc(nullptr, bytes + page_size(), MEM_RESERVE, PAGE_NOACCESS);
  if (address == nullptr) throw std::bad_alloc();
  std::shared_ptr<void> owner(address, [](void* start) { VirtualFree(start, 0, MEM_RELEASE); });
  if (bytes > 0 && VirtualAlloc(address, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr) {
    throw std::bad_alloc();
  }
  return owner;
}

}  // namespace backplane::core
