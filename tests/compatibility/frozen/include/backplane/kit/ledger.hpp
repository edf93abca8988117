#pragma once

#include <atomic>
#include <backplane/abi/error.hpp>
#include <cstdint>
#include <utility>

namespace backplane::kit {

/// Counts a device's memory and keeps it within its limit. Any thread may use it, and it has no
/// lock that a fork could leave held.
class Ledger {
 public:
  enum class Use { buffers, constants, scratch };

  /// Bytes that count until this is destroyed. Keep it beside the memory that it stands for.
  class Charge {
   public:
    Charge() = default;
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      std::swap(ledger_, other.ledger_);
      std::swap(use_, other.use_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() {
      if (ledger_ == nullptr) return;
      ledger_->counter(use_) -= bytes_;
      ledger_->total_ -= bytes_;
    }

    std::uint64_t bytes() const { return bytes_; }

   private:
    friend Ledger;
    Charge(Ledger& ledger, Use use, std::uint64_t bytes)
        : ledger_(&ledger), use_(use), bytes_(bytes) {}

    Ledger* ledger_ = nullptr;
    Use use_ = Use::buffers;
    std::uint64_t bytes_ = 0;
  };

  /// A limit of 0 means none.
  explicit Ledger(std::uint64_t limit) : limit_(limit) {}

  /// Throws BP_OUT_OF_MEMORY if the bytes would pass the limit.
  Charge charge(Use use, std::uint64_t bytes) {
    std::uint64_t total = total_.load();
    do {
      if (limit_ != 0 && bytes > limit_ - total) {
        fail(BP_OUT_OF_MEMORY, "cannot take ", bytes, " more bytes: ", total,
             " are in use, and the device's memory limit is ", limit_);
      }
    } while (!total_.compare_exchange_weak(total, total + bytes));
    counter(use) += bytes;
    std::uint64_t peak = peak_.load();
    while (peak < total + bytes && !peak_.compare_exchange_weak(peak, total + bytes)) {
    }
    return {*this, use, bytes};
  }

  bp_memory_stats stats() const {
    return {sizeof(bp_memory_stats), 0, buffers_, constants_, scratch_, peak_, limit_};
  }

 private:
  using Counter = std::atomic<std::uint64_t>;

  Counter& counter(Use use) {
    if (use == Use::buffers) return buffers_;
    return use == Use::constants ? constants_ : scratch_;
  }

  std::uint64_t limit_;
  Counter buffers_{0};
  Counter constants_{0};
  Counter scratch_{0};
  Counter total_{0};
  Counter peak_{0};
};

}  // namespace backplane::kit
