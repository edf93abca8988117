// The queue and the plan behind kernel_plugin.hpp, which run one kernel after another.
#pragma once

#include <backplane/abi/graph_storage.hpp>
#include <backplane/kit/arena.hpp>
#include <backplane/kit/host_block.hpp>
#include <backplane/kit/kernel.hpp>
#include <chrono>
#include <cstring>

namespace backplane::kit::detail {

/// What a device shares with its queues and plans.
struct KernelContext {
  const bp_host_services& host;
  Span<const Kernel> kernels;
  Ledger ledger;
};

struct HostConstant final : Constant {
  HostBlock block;
};

/// What a queue shares with its plans.
struct KernelQueueState {
  HostBlock scratch;
  bp_ticket last_ticket = 0;
  std::atomic<std::uint64_t> cancellations{0};
};

class KernelPlan final : public Plan {
 public:
  KernelPlan(KernelContext& context, KernelQueueState& queue, GraphView graph,
             Span<Constant* const> constants)
      : context_(context),
        queue_(queue),
        storage_(GraphStorage::copy_of(graph.raw())),
        data_(storage_.data()),
        graph_(data_),
        tensors_(graph.tensor_count()) {
    for (std::size_t i = 0; i < constants.size(); ++i) {
      tensors_[graph.constants()[i]] = static_cast<HostConstant*>(constants[i])->block.data();
    }
    for (const NodeView node : graph)
      kernels_.push_back(choose_kernel(context.kernels, node).kernel);
    plan_memory();
  }

  bp_ticket run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) override {
    execute(inputs, outputs, [](std::uint32_t) {});
    return ++queue_.last_ticket;
  }

  void profile(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs,
               bp_profile_callback report, void* user) override {
    const auto start = std::chrono::steady_clock::now();
    std::vector<bp_profile_span> spans;
    std::uint64_t last = 0;
    execute(inputs, outputs, [&](std::uint32_t node) {
      const std::chrono::nanoseconds elapsed = std::chrono::steady_clock::now() - start;
      const auto now = static_cast<std::uint64_t>(elapsed.count());
      spans.push_back({sizeof(bp_profile_span), node, last, now - last, "kernel"});
      last = now;
    });
    for (const bp_profile_span& span : spans) report(user, &span);
  }

  std::uint64_t scratch_bytes() const noexcept override { return arena_.bytes; }

 private:
  /// Kernels write straight to the outputs. One that replaces an input waits in the arena until the
  /// end, since every node reads the old value.
  void plan_memory() {
    std::vector<std::uint32_t> last_use(graph_.tensor_count());
    for (const NodeView node : graph_) {
      for (const std::uint32_t id : node.inputs()) last_use[id] = node.index();
      for (const std::uint32_t id : node.outputs()) last_use[id] = node.index();
    }
    for (std::uint32_t i = 0; i < graph_.output_count(); ++i) {
      const bp_output& output = graph_.output(i);
      last_use[output.tensor] = output.replaces == BP_NONE ? BP_NONE : graph_.node_count();
    }
    std::vector<Lifetime> lifetimes;
    for (const NodeView node : graph_) {
      for (const std::uint32_t id : node.outputs()) {
        if (last_use[id] == BP_NONE) continue;
        in_arena_.push_back(id);
        lifetimes.push_back({graph_.type(id).bytes(), node.index(), last_use[id]});
      }
    }
    arena_ = plan_arena(lifetimes, HostBlock::alignment);
  }

  void bind(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) {
    if (queue_.scratch.bytes() < arena_.bytes) {
      queue_.scratch = {};
      queue_.scratch = {context_.ledger, Ledger::Use::scratch, arena_.bytes};
    }
    for (const std::uint32_t id : graph_.inputs()) tensors_[id] = address_of(*inputs++);
    for (std::uint32_t i = 0; i < graph_.output_count(); ++i) {
      tensors_[graph_.output(i).tensor] = address_of(outputs[i]);
    }
    for (std::size_t i = 0; i < in_arena_.size(); ++i) {
      tensors_[in_arena_[i]] = queue_.scratch.data() + arena_.offsets[i];
    }
  }

  template <class AfterNode>
  void execute(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs, AfterNode after) {
    const std::uint64_t cancellations = queue_.cancellations;
    bind(inputs, outputs);
    for (const NodeView node : graph_) {
      if (queue_.cancellations != cancellations) fail(BP_CANCELLED, "the run was cancelled");
      kernels_[node.index()]->run({node, tensors_.data(), context_.host});
      after(node.index());
    }
    for (std::uint32_t i = 0; i < graph_.output_count(); ++i) {
      const bp_output& output = graph_.output(i);
      if (output.replaces == BP_NONE) continue;
      std::memcpy(address_of(outputs[i]), tensors_[output.tensor],
                  graph_.type(output.tensor).bytes());
    }
  }

  KernelContext& context_;
  KernelQueueState& queue_;
  GraphStorage storage_;
  bp_graph data_;
  GraphView graph_;
  std::vector<std::byte*> tensors_;
  std::vector<const Kernel*> kernels_;
  std::vector<std::uint32_t> in_arena_;
  ArenaLayout arena_;
};

class KernelQueue final : public Queue {
 public:
  explicit KernelQueue(KernelContext& context) : context_(context) {}

  std::unique_ptr<Plan> prepare(GraphView graph, Span<Constant* const> constants) override {
    return std::make_unique<KernelPlan>(context_, state_, graph, constants);
  }
  bp_ticket copy(const bp_copy& request) override {
    std::memcpy(target_of(request), source_of(request), request.bytes);
    return ++state_.last_ticket;
  }
  void trim() override { state_.scratch = {}; }
  void cancel() noexcept override { ++state_.cancellations; }

 private:
  KernelContext& context_;
  KernelQueueState state_;
};

}  // namespace backplane::kit::detail
