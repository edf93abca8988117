#include "session/call.hpp"

#include <backplane/nn/call.h>

#include "api/objects.hpp"
#include "session/session.hpp"

using namespace backplane;
using namespace backplane::nn;

namespace {

bp_step step_of(const PlacedNode* node, const char* device, const char* label) {
  const Node* origin = node != nullptr ? node->origin : nullptr;
  bp_step made{};
  made.size = sizeof made;
  made.node = origin != nullptr ? origin->name.c_str() : "";
  made.node_type = origin != nullptr ? origin->type.c_str() : "";
  made.label = label;
  made.device = device;
  made.reason = node != nullptr ? node->reason.c_str() : "";
  return made;
}

/// To a model's user, both kinds of attention are one thing.
const char* label_of(bp_op op) {
  return bp_op_name(op == BP_OP_MASKED_ATTENTION ? bp_op{BP_OP_ATTENTION} : op);
}

}  // namespace

bp_status bp_call_create(bp_session session, bp_queue queue, const bp_argument* arguments,
                         uint32_t argument_count, const bp_run_options* options, bp_call* call) {
  return guarded_create(call, [&] {
    const Entered<SessionObject> entered(session);
    const Request request(entered->network(),
                          required_array(arguments, argument_count, "arguments"),
                          read_run_options(options));
    try {
      return publish(session, std::make_unique<CallObject>(entered->deployment(),
                                                           duplicate<Queue>(queue), request));
    } catch (const Error& error) {
      request.blame_axes(error);
      throw;
    }
  });
}

bp_status bp_call_list_output_types(bp_call call, bp_tensor_type* types, uint32_t capacity,
                                    uint32_t* count) {
  return guarded([&] {
    required(count, "count") = 0;
    const Span<bp_tensor_type> target = required_array(types, capacity, "types");
    const Entered<CallObject> entered(call);
    const std::vector<TensorType>& all = entered->output_types();
    *count = detail::count_of(all);
    for (std::size_t i = 0; i < std::min(capacity, *count); ++i) target[i] = all[i].to_c();
  });
}

bp_status bp_call_run(bp_call call, const bp_binding* inputs, uint32_t input_count,
                      const bp_binding* outputs, uint32_t output_count, bp_ticket* ticket) {
  return guarded([&] {
    const Entered<CallObject> entered(call);
    const std::lock_guard lock(entered->mutex);
    const bp_ticket issued = entered->run(required_array(inputs, input_count, "inputs"),
                                          required_array(outputs, output_count, "outputs"));
    if (ticket != nullptr) *ticket = issued;
  });
}

bp_status bp_call_explain(bp_call call, bp_step_callback report, void* user) {
  return guarded([&] {
    required(report, "report");
    const Entered<CallObject> entered(call);
    for (const std::shared_ptr<Region>& region : entered->regions()) {
      for (const PlacedNode& node : region->executable().nodes) {
        bp_step step = step_of(&node, entered->device_id(node.device), label_of(node.op));
        step.flops = node.flops;
        report(user, &step);
      }
    }
  });
}

bp_status bp_call_profile(bp_call call, const bp_binding* inputs, uint32_t input_count,
                          const bp_binding* outputs, uint32_t output_count, bp_step_callback report,
                          void* user) {
  return guarded([&] {
    required(report, "report");
    const Entered<CallObject> entered(call);
    RunTrace trace;
    auto& timed = trace.steps.emplace();
    std::unique_lock lock(entered->mutex);
    entered->run(required_array(inputs, input_count, "inputs"),
                 required_array(outputs, output_count, "outputs"), &trace);
    lock.unlock();
    for (const auto& [node, device, span] : timed) {
      bp_step step = step_of(node, entered->device_id(device), span.label.c_str());
      step.start_ns = span.start_ns;
      step.duration_ns = span.duration_ns;
      report(user, &step);
    }
  });
}
