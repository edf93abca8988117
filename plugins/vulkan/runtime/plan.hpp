#pragma once

#include "runtime/queue.hpp"
#include "runtime/recording.hpp"

namespace backplane::vulkan {

class Plan final : public kit::Plan {
 public:
  Plan(Queue& queue, Program program);

  bp_ticket run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) override;
  std::uint64_t scratch_bytes() const noexcept override { return program_.arena_bytes; }
  void profile(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs,
               bp_profile_callback report, void* user) override;

 private:
  /// `bound` is where the recording has the arena and each input and output.
  bp_ticket replay(Recording& recording, std::vector<std::uint64_t>& bound,
                   const bp_plugin_binding* inputs, const bp_plugin_binding* outputs);
  void bind(Recording& recording, const std::vector<std::uint64_t>& addresses) const;

  Queue& queue_;
  Program program_;
  Recording recording_;
  std::vector<std::uint64_t> bound_;
};

}  // namespace backplane::vulkan
