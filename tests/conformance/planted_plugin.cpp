// A correct plugin, HONEST_PLUGIN, behind a layer that plants the one bug named in PLANTED_BUG.
#include <backplane/kit/node.h>
#include <backplane/plugin.h>

#include <backplane/abi/float16.hpp>
#include <backplane/abi/graph_storage.hpp>
#include <backplane/abi/graph_view.hpp>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>

#include "../support/system.hpp"

namespace {

using namespace backplane;

const bp_plugin_table* honest;
const bp_host_memory_extension* host_memory;

bool planted(std::string_view bug) {
  const char* chosen = std::getenv("PLANTED_BUG");
  return chosen != nullptr && bug == chosen;
}

struct Plan {
  bp_plugin_plan* honest = nullptr;
  std::vector<TensorType> inputs, outputs;
  std::vector<bp_plugin_binding> first_inputs;
  int runs = 0;
};

Plan& plan_of(bp_plugin_plan* plan) { return *reinterpret_cast<Plan*>(plan); }

char* address_of(const bp_plugin_binding& place) {
  return static_cast<char*>(host_memory->address(nullptr, place.buffer)) + place.offset;
}

Span<float> floats_at(const bp_plugin_binding& place, const TensorType& type) {
  return {reinterpret_cast<float*>(address_of(place)), type.bytes() / sizeof(float)};
}

/// The mistakes of a planner, made by changing the graph that the honest plugin sees.
class Miscompiler {
 public:
  explicit Miscompiler(GraphStorage& graph) : graph_(graph) {}

  void apply() {
    for (bp_node& node : graph_.nodes) {
      misread_attributes(node);
      if (node.inputs.count > 0) misfuse(node);
    }
  }

 private:
  std::uint32_t& input(const bp_node& node, std::uint32_t i) {
    return graph_.operands[node.inputs.first + i];
  }
  const bp_node* producer(std::uint32_t id, bp_op op) {
    const std::uint32_t index = graph_.tensors[id].producer;
    return index != BP_NONE && graph_.nodes[index].op == op ? &graph_.nodes[index] : nullptr;
  }
  /// Makes the nodes after `node` read its output where they should read `old`.
  void overwrite(const bp_node& node, std::uint32_t old) {
    for (const bp_node* later = &node + 1; later <= &graph_.nodes.back(); ++later) {
      for (std::uint32_t i = 0; i < later->inputs.count; ++i) {
        if (input(*later, i) == old) input(*later, i) = graph_.operands[node.outputs.first];
      }
    }
  }

  void misread_attributes(const bp_node& node) {
    for (std::uint32_t i = 0; i < node.attributes.count; ++i) {
      const bp_attribute& attribute = graph_.attributes[node.attributes.first + i];
      const std::uint32_t at = attribute.values.first;
      if (planted("no_weight_decay") && attribute.key == BP_ATTR_WEIGHT_DECAY) graph_.reals[at] = 0;
      if (planted("fixed_epsilon") && attribute.key == BP_ATTR_EPSILON) graph_.reals[at] = 1e-5;
      if (planted("never_causal") && attribute.key == BP_ATTR_CAUSAL) graph_.integers[at] = 0;
      if (planted("counts_pads") && attribute.key == BP_ATTR_COUNT_PADS) graph_.integers[at] = 1;
      if (planted("mirrored_pads") && attribute.key == BP_ATTR_PADS) {
        std::swap(graph_.integers[at], graph_.integers[at + attribute.values.count / 2]);
      }
    }
  }

  void misfuse(bp_node& node) {
    const std::uint32_t first = input(node, 0);
    if (planted("approximate_gelu") && node.op == BP_OP_GELU) node.op = BP_OP_GELU_TANH;
    if (planted("swapped_epilogue") && node.op == BP_OP_SUB &&
        (producer(input(node, 1), BP_OP_CONV) || producer(input(node, 1), BP_OP_ADD))) {
      std::swap(input(node, 0), input(node, 1));
    }
    if (planted("wrong_residual") && node.op == BP_OP_RELU) {
      const bp_node* sum = producer(first, BP_OP_ADD);
      if (sum != nullptr && producer(input(*sum, 0), BP_OP_CONV)) {
        graph_.nodes[graph_.tensors[first].producer].op = BP_OP_MAX;
      }
    }
    if (planted("shared_intermediate") && node.op == BP_OP_RELU &&
        graph_.tensors[first].producer != BP_NONE) {
      overwrite(node, first);
    }
    if (planted("bfloat16_epilogue") && graph_.precision == BP_PRECISION_BF16 &&
        node.op == BP_OP_ADD && producer(first, BP_OP_MATMUL)) {
      node.op = BP_OP_SUB;
    }
    for (const bp_output& output : graph_.outputs) {
      if (planted("early_replacement") && output.replaces != BP_NONE &&
          output.tensor == graph_.operands[node.outputs.first]) {
        overwrite(node, graph_.inputs[output.replaces]);
      }
    }
  }

  GraphStorage& graph_;
};

bp_status prepare(bp_plugin_queue* queue, const bp_graph* given,
                  bp_plugin_constant* const* constants, bp_plugin_plan** made, bp_error* error) {
  if (planted("abort")) std::abort();
  if (planted("quiet_exit")) std::_Exit(0);
  while (planted("hang")) std::this_thread::sleep_for(std::chrono::hours(1));
  if (planted("chatter")) std::puts("preparing"), std::fflush(stdout);
  if (planted("broken_promise")) {
    copy_text("no such \x1b[2J kernel", error->text, sizeof error->text);
    return BP_UNSUPPORTED;
  }
  const GraphView view(*given);
  GraphStorage storage = GraphStorage::copy_of(*given);
  Miscompiler(storage).apply();
  const bp_graph graph = storage.data();

  auto plan = std::make_unique<Plan>();
  for (const std::uint32_t id : view.inputs()) plan->inputs.push_back(view.type(id));
  for (const bp_output& output : storage.outputs) plan->outputs.push_back(view.type(output.tensor));
  const bp_status status = honest->prepare(queue, &graph, constants, &plan->honest, error);
  if (status == BP_OK) *made = reinterpret_cast<bp_plugin_plan*>(plan.release());
  return status;
}

/// The mistakes of a kernel, made after the honest one has run.
void spoil(const Plan& plan, const bp_plugin_binding* inputs, Span<float> y) {
  for (float& value : y) {
    if (planted("drops_nan") && std::isnan(value)) value = 0;
    if (planted("clamps_infinity") && std::isinf(value)) value = std::copysign(3e38F, value);
    if (planted("silent_tf32")) value = static_cast<float>(Float16(value));
  }
  if (planted("overrun")) y.end()[0] = 0;
  if (planted("underrun")) y.begin()[-1] = 0;
  if (plan.inputs.empty()) return;
  const Span<float> x = floats_at(inputs[0], plan.inputs[0]);
  if (planted("changes_input")) x[0] = y[0];
  if (planted("reads_past_end")) static_cast<void>(*static_cast<volatile float*>(x.end()) + 0);
}

bp_status run(bp_plugin_plan* handle, const bp_plugin_binding* given,
              const bp_plugin_binding* outputs, bp_ticket* ticket, bp_error* error) {
  Plan& plan = plan_of(handle);
  if (planted("killed")) backplane::testing::kill_process(getpid());
  if (planted("lost_device")) {
    copy_text("the device fell off the bus", error->text, sizeof error->text);
    return BP_DEVICE_LOST;
  }
  std::vector<bp_plugin_binding> inputs(given, given + plan.inputs.size());
  if (++plan.runs == 1) plan.first_inputs = inputs;
  if (planted("stale_addresses") && plan.runs <= 4) inputs = plan.first_inputs;
  for (bp_plugin_binding& input : inputs) {
    if (planted("assumes_alignment")) input.offset -= input.offset % 16;
  }

  const Span<float> y = floats_at(outputs[0], plan.outputs[0]);
  const float last = y.empty() ? 0 : y.back();
  const bp_status status = honest->run(plan.honest, inputs.data(), outputs, ticket, error);
  if (planted("skips_tail") && y.size() % 8 != 0) y.back() = last;
  if (planted("replays_results") && plan.runs > 2) std::fill(y.begin(), y.end(), 0.0F);
  spoil(plan, given, y);
  return status;
}

void release_plan(bp_plugin_plan* plan) {
  honest->release_plan(plan_of(plan).honest);
  delete &plan_of(plan);
}

bp_status start(const bp_host_services* host, bp_plugin** plugin, bp_error* error) {
  if (planted("crash_at_start")) std::abort();
  if (planted("crash_at_exit")) std::atexit([] { std::abort(); });
  const std::string self = backplane::testing::library_at(&honest);
  if (planted("leaks_file")) std::fopen(self.c_str(), "rb");
  if (planted("stays_mapped")) backplane::testing::open_library(self);
  const bp_status status = honest->start(host, plugin, error);
  host_memory = static_cast<const bp_host_memory_extension*>(
      honest->find_extension(*plugin, BP_EXTENSION_HOST_MEMORY));
  return status;
}

void stop(bp_plugin* plugin) {
  if (planted("crash_at_stop")) std::abort();
  honest->stop(plugin);
}

bp_status self_test(bp_plugin* /*plugin*/, std::uint32_t /*device*/, bp_error* error) {
  copy_text("two and two gave five", error->text, sizeof error->text);
  return planted("failed_self_test") ? BP_FAILED : BP_OK;
}

bp_status supports(bp_plugin_device* device, const bp_graph* graph, bp_verdict* verdicts,
                   std::uint32_t stride, bp_error* error) {
  const bp_status status = honest->supports(device, graph, verdicts, stride, error);
  for (const NodeView node : GraphView(*graph)) {
    if (planted("declines_all") || (planted("declines_sin") && node.op() == BP_OP_SIN)) {
      bp_verdict_at(verdicts, stride, node.index())->accepted = 0;
    }
  }
  return status;
}

bp_status allocate(bp_plugin_device* device, std::uint64_t bytes, bp_plugin_buffer** buffer,
                   bp_error* error) {
  if (planted("size_overflow")) bytes = static_cast<std::uint32_t>(bytes);
  return honest->allocate(device, bytes, buffer, error);
}

bp_status copy(bp_plugin_queue* queue, const bp_copy* given, bp_ticket* ticket, bp_error* error) {
  bp_copy request = *given;
  if (planted("ignores_offset") && request.target.buffer != nullptr) request.source.offset = 0;
  return honest->copy(queue, &request, ticket, error);
}

/// The other extensions take plans, which this layer wraps.
const void* find_extension(bp_plugin* /*plugin*/, const char* name) {
  return name == std::string_view(BP_EXTENSION_HOST_MEMORY) ? host_memory : nullptr;
}

}  // namespace

BP_DEFINE_PLUGIN {
  using namespace backplane::testing;
  void* library = open_library(std::getenv("HONEST_PLUGIN"));
  honest = reinterpret_cast<bp_plugin_entry>(find_symbol(library, BP_PLUGIN_ENTRY_NAME))();
  static bp_plugin_table table;
  table = *honest;
  table.name = BP_PLUGIN_NAME;
  table.version = BP_PLUGIN_VERSION;
  table.start = start;
  table.stop = stop;
  table.self_test = self_test;
  table.supports = supports;
  table.allocate = allocate;
  table.copy = copy;
  table.prepare = prepare;
  table.run = run;
  table.release_plan = release_plan;
  table.find_extension = find_extension;
  return &table;
}
