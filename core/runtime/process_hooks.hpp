// What happens to the objects of all runtimes at a fork and at exit.
#pragma once

namespace backplane::core {

/// Call it after anything that may have been a vendor library's first use.
void guard_exit() noexcept;

/// Holds back a fork and the exit, for work that holds no pin.
class Busy {
 public:
  Busy();
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy();
};

}  // namespace backplane::core
