#include "runtime/handles.hpp"

#include <backplane/abi/error.hpp>

#include "runtime/runtime.hpp"

namespace backplane::core {

void refuse_handle(bp_handle handle, Kind kind, std::uint64_t word) {
  const Kind found = Slot::kind_of(handle);
  if (handle == 0) fail(BP_INVALID_HANDLE, "expected a ", kind_name(kind), ", but found 0");
  if (found == Kind::any || found > Kind::foreign || slots::find(handle) == nullptr) {
    fail(BP_INVALID_HANDLE, "expected a ", kind_name(kind), ", but ", handle, " is no handle");
  }
  const char* name = kind_name(found);
  if (kind != Kind::any && kind != found) {
    fail(BP_INVALID_HANDLE, "expected a ", kind_name(kind), ", but found the handle of a ", name);
  }
  if (!Slot::same_tag(word, handle) || (word & (Slot::released | Slot::vacant)) != 0) {
    fail(BP_INVALID_HANDLE, "this ", name, "'s handle has been released");
  }
  if ((word & Slot::forked) != 0) {
    fail(BP_FORKED, "this ", name,
         " belongs to the parent process: its device does not survive a fork, or another thread "
         "was using its runtime; make a new runtime in this process");
  }
  if ((word & Slot::revoked) != 0) fail(BP_SHUT_DOWN, "this ", name, "'s runtime was shut down");
  fail(BP_IN_USE, "too many calls are in progress on this ", name);
}

bp_handle publish(Kind kind, std::shared_ptr<Object> object) {
  if (const Runtime* runtime = object->owners().runtime) runtime->check_accepts(kind);
  return slots::fill(kind, std::move(object));
}

void release(bp_handle handle) {
  // At exit nothing is freed, and the exit hook still has to find the queues.
  if (handle == 0 || gate::is_exiting()) return;
  try {
    const Pin pin = Pin::enter(handle, Kind::any, Slot::released);
    const std::uint64_t before = slots::find(handle)->word.fetch_or(Slot::released);
    if ((before & Slot::released) != 0) refuse_handle(handle, Kind::any, before);
  } catch (const Error&) {
    if (!gate::is_exiting()) throw;
  }
}

}  // namespace backplane::core
