#include "support/failing_new.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

using namespace backplane::testing;

#if defined(_WIN32)
void* aligned_malloc(std::size_t bytes, std::size_t alignment) {
  return _aligned_malloc(bytes, alignment);
}
void aligned_free(void* memory) { _aligned_free(memory); }
#else
void* aligned_malloc(std::size_t bytes, std::size_t alignment) {
  void* memory = nullptr;
  return posix_memalign(&memory, alignment, bytes) == 0 ? memory : nullptr;
}
void aligned_free(void* memory) { std::free(memory); }
#endif

void* allocate(std::size_t bytes, std::size_t alignment) {
  ++allocations;
  void* memory = --until_failure == 0 ? nullptr : aligned_malloc(bytes, alignment);
  if (memory == nullptr) throw std::bad_alloc();
  ++live;
  return memory;
}

void give_back(void* memory) {
  if (memory != nullptr) --live;
  aligned_free(memory);
}

}  // namespace

void* operator new(std::size_t bytes) { return allocate(bytes, alignof(std::max_align_t)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, std::max(static_cast<std::size_t>(alignment), sizeof(void*)));
}
// A sanitizer's own version of this one would not call ours.
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* memory) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { give_back(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { give_back(memory); }
