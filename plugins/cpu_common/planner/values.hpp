#pragma once

#include <backplane/abi/graph_view.hpp>
#include <backplane/kit/backend.hpp>
#include <vector>

#include "planner/schedule.hpp"

namespace backplane::cpu {

/// How far the lowering of a graph has come: the view of each tensor that is computed so far.
class Values {
 public:
  Values(Schedule& schedule, GraphView graph, Span<kit::Constant* const> constants);

  Schedule& schedule() const { return schedule_; }
  GraphView graph() const { return graph_; }

  /// Whether the tensor is computed, or is only another view of one that is.
  bool is_ready(std::uint32_t tensor) const { return static_cast<bool>(views_[tensor]); }
  const View& operator[](std::uint32_t tensor) const { return views_[tensor]; }
  /// Also defines the views of the tensor, and theirs.
  void define(std::uint32_t tensor, const View& view);

  /// The nodes that read the tensor, in order and once each.
  Span<const std::uint32_t> readers(std::uint32_t tensor) const { return readers_[tensor]; }
  bool is_output(std::uint32_t tensor) const { return is_output_[tensor]; }

  /// Whether steps for the node have been added, alone or fused with others.
  bool is_done(std::uint32_t node) const { return is_done_[node]; }
  void mark_done(std::uint32_t node) { is_done_[node] = true; }

 private:
  Schedule& schedule_;
  GraphView graph_;
  std::vector<View> views_;
  std::vector<std::vector<std::uint32_t>> readers_;
  std::vector<bool> is_output_;
  std::vector<bool> is_done_;
};

}  // namespace backplane::cpu
