#pragma once

#include <backplane/host/memory.h>

#include <backplane/host/handle.hpp>

namespace backplane {

/// A buffer's memory, lent to the host until this is destroyed.
class Loan : public Handle {
 public:
  Loan() = default;
  Loan(bp_loan adopted, void* address) : Handle(adopted), address_(address) {}

  template <class T = void>
  T* data() const {
    return *this ? static_cast<T*>(address_) : nullptr;
  }

 private:
  void* address_ = nullptr;
};

class Buffer : public Handle {
 public:
  using Handle::Handle;

  /// In bytes.
  std::uint64_t size() const { return detail::get<std::uint64_t>(bp_buffer_get_size, handle()); }

  /// A place in the buffer. The buffer itself stands for its start.
  bp_binding at(std::uint64_t offset) const { return {handle(), offset}; }
  operator bp_binding() const { return at(0); }

  Loan lend(bp_memory_kind kind = BP_MEMORY_HOST) const {
    void* address = nullptr;
    const auto loan = detail::get<bp_loan>(bp_buffer_lend, handle(), kind, &address);
    return {loan, address};
  }
};

class Constant : public Handle {
 public:
  using Handle::Handle;

  /// So that a braced list of constants can be given to Queue::prepare.
  operator bp_constant() const { return handle(); }
};

}  // namespace backplane
