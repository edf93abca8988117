#include "device/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace backplane::cpu {
namespace {

constexpr std::uint64_t huge_page = std::uint64_t{2} << 20;
/// More than any machine has, and small enough that rounding it up cannot overflow.
constexpr std::uint64_t largest_request = std::uint64_t{1} << 60;

/// Huge pages make a first touch several times cheaper, and spare the TLB in every run.
void* map_huge_pages(std::uint64_t bytes) {
  const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  bytes = (bytes + page - 1) / page * page;
  void* mapped =
      mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const std::uint64_t skipped = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
  std::byte* start = static_cast<std::byte*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + bytes, huge_page - skipped);
  madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

std::byte* allocate(std::uint64_t bytes) {
  void* data = nullptr;
  if (bytes < huge_page) {
    if (posix_memalign(&data, 64, bytes) != 0) data = nullptr;
  } else if (bytes < largest_request) {
    data = map_huge_pages(bytes);
  }
  if (data == nullptr) fail(BP_OUT_OF_MEMORY, "the host has no room for ", bytes, " more bytes");
  return static_cast<std::byte*>(data);
}

}  // namespace

Memory::Memory(kit::Ledger& ledger, kit::Ledger::Use use, std::uint64_t bytes)
    : charge_(ledger.charge(use, bytes)), data_(allocate(bytes)) {}

Memory::~Memory() {
  if (bytes() < huge_page) {
    std::free(data_);
  } else {
    munmap(data_, bytes());
  }
}

}  // namespace backplane::cpu
