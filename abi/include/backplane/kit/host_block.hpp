#pragma once

#include <backplane/kit/backend.hpp>
#include <backplane/kit/ledger.hpp>
#include <cstdlib>

namespace backplane::kit {

/// Host memory that counts in a ledger.
class HostBlock {
 public:
  static constexpr std::uint64_t alignment = 64;

  HostBlock() = default;
  HostBlock(Ledger& ledger, Ledger::Use use, std::uint64_t bytes) {
    if (bytes > PTRDIFF_MAX) fail(BP_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
    charge_ = ledger.charge(use, bytes);
    memory_.reset(std::malloc(bytes + alignment));
    if (!memory_) fail(BP_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
  }

  /// Aligned by hand, since Windows has no aligned_alloc.
  std::byte* data() const {
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
    return static_cast<std::byte*>(memory_.get()) + (0 - address) % alignment;
  }
  std::uint64_t bytes() const { return charge_.bytes(); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  Ledger::Charge charge_;
  std::unique_ptr<void, Free> memory_;
};

}  // namespace backplane::kit
