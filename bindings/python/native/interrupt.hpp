#pragma once

#include <backplane/nn/session.h>

namespace backplane::python {

/// During its life, Ctrl-C cancels the session's runs. Python's own handler still hears of the
/// signal. Only the main thread makes one, as only it can change handlers or raise for them.
class CancelOnInterrupt {
 public:
  explicit CancelOnInterrupt(bp_session session);
  CancelOnInterrupt(const CancelOnInterrupt&) = delete;
  CancelOnInterrupt& operator=(const CancelOnInterrupt&) = delete;
  ~CancelOnInterrupt();

 private:
  bool installed_ = false;
};

}  // namespace backplane::python
