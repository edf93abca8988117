#pragma once

#include <backplane/abi/types.h>

#include <deque>
#include <mutex>
#include <vector>

#include "runtime/context.hpp"

namespace backplane::cuda {

/// The tickets of one stream, each of them an event. One thread marks, and any may wait.
class Timeline {
 public:
  /// A ticket for all that the stream holds now.
  bp_ticket mark(cudaStream_t stream);
  /// False on a timeout.
  bool wait(bp_ticket ticket, std::uint64_t timeout_ns);
  /// Makes another stream's later work wait for the ticket.
  void precede(bp_ticket ticket, cudaStream_t stream);

 private:
  /// Shared with waiting threads, so that it is not recorded anew under them.
  using Event = std::shared_ptr<CUevent_st>;

  void retire(bp_ticket ticket);

  std::mutex mutex_;
  bp_ticket passed_ = 0;
  std::deque<Event> pending_;  ///< From the ticket after `passed_`.
  std::vector<Event> spare_;
};

}  // namespace backplane::cuda
