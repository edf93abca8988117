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
    memory_.reset(std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment));
    if (!memory_) fail(BP_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
  }

  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }
  std::uint64_t bytes() const { return charge_.bytes(); }

 private:
  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  Ledger::Charge charge_;
  std::unique_ptr<void, Free> memory_;
};

}  // namespace backplane::kit
