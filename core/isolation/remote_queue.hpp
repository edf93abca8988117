#pragma once

#include <mutex>
#include <vector>

#include "isolation/remote_device.hpp"

namespace backplane::core::isolation {

class RemoteQueue;

struct RemotePlan {
  /// An input or an output.
  struct Edge {
    std::uint64_t bytes;
    std::uint32_t replaces;  ///< As in bp_output.
    std::uint64_t staged_at = 0;
  };

  RemoteQueue& queue;
  std::uint32_t node_count;
  std::uint32_t input_count;
  std::vector<Edge> edges = {};  ///< The inputs, then the outputs.
  Block bindings = {};
  Held<Operation::release_plan> plan = {};
};

/// The worker cannot reach the host's private memory, so a call that uses some works on a copy in
/// the queue's staging memory, and does not return until that work is over.
class RemoteQueue {
 public:
  explicit RemoteQueue(RemoteDevice& device);

  Link& link() { return device_.link(); }
  Remote remote() const { return queue_.get(); }

  std::unique_ptr<RemotePlan> prepare(const bp_graph& graph, bp_plugin_constant* const* constants);
  bp_ticket run(RemotePlan& plan, const bp_plugin_binding* inputs,
                const bp_plugin_binding* outputs);
  void profile(RemotePlan& plan, const bp_plugin_binding* inputs, const bp_plugin_binding* outputs,
               bp_profile_callback report, void* user);
  bp_ticket copy(const bp_copy& copy);
  /// False on a timeout.
  bool wait(bp_ticket ticket, std::uint64_t timeout_ns);
  void trim();

 private:
  void reserve_staging(std::uint64_t bytes);
  bp_plugin_binding staged(std::uint64_t offset);
  /// Shares the bindings and stages the inputs. True if anything is staged.
  bool bind(RemotePlan& plan, const bp_plugin_binding* inputs, const bp_plugin_binding* outputs);
  void fetch_outputs(const RemotePlan& plan, const bp_plugin_binding* outputs) const;
  bp_ticket submit(const Request& request);
  void check_progress(bp_ticket ticket);

  RemoteDevice& device_;
  Block copy_request_;
  RemoteBuffer staging_;
  Held<Operation::close_queue> queue_;
  bp_ticket latest_ = 0;
  std::atomic<bp_ticket> passed_{0};

  /// A host that polls is waiting too, so the deadline counts from its first poll of a ticket.
  std::mutex polled_mutex_;
  bp_ticket polled_ = 0;
  std::chrono::steady_clock::time_point polled_since_;
};

}  // namespace backplane::core::isolation
