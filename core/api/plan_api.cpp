#include <backplane/host/plan.h>

#include <backplane/host/boundary.hpp>

#include "runtime/handles.hpp"
#include "runtime/plan.hpp"

using namespace backplane;
using namespace backplane::core;

bp_status bp_device_supports(bp_device device, bp_builder graph, bp_verdict* verdicts,
                             uint32_t stride, uint32_t count) {
  return guarded([&] {
    const auto judged = enter<Device>(device);
    const auto builder = pin<Builder>(graph);
    const std::lock_guard lock(builder->mutex);
    if (count != builder->graph.nodes.size()) {
      fail(BP_INVALID_ARGUMENT, "the graph has ", builder->graph.nodes.size(),
           " nodes, but there is room for ", count, " verdicts");
    }
    required_array(verdicts, count, "verdicts");
    std::size_t index = 0;
    for (const bp_verdict& verdict : judge_nodes(builder->graph, judged->judge())) {
      write_item(verdict, verdicts, index++, stride);
    }
  });
}

bp_status bp_plan_create(bp_queue queue, bp_builder graph, const bp_constant* constants,
                         uint32_t constant_count, bp_plan* plan) {
  return guarded_create(plan, [&] {
    const auto owner = enter<Queue>(queue);
    const auto builder = pin<Builder>(graph);
    std::vector<std::shared_ptr<Constant>> held;
    for (const bp_constant constant : required_array(constants, constant_count, "constants")) {
      held.push_back(share(*pin<Constant>(constant)));
    }
    return publish(Plan::prepare(*owner, *builder, held));
  });
}

bp_status bp_plan_get_scratch(bp_plan plan, uint64_t* bytes) {
  return guarded([&] { required(bytes, "bytes") = enter<Plan>(plan)->scratch_bytes(); });
}

[[gnu::flatten]] bp_status bp_plan_run(bp_plan plan, const bp_binding* inputs, uint32_t input_count,
                                       const bp_binding* outputs, uint32_t output_count,
                                       bp_ticket* ticket) {
  return guarded([&] {
    const bp_ticket given =
        enter<Plan>(plan)->run(required_array(inputs, input_count, "inputs"),
                               required_array(outputs, output_count, "outputs"));
    if (ticket != nullptr) *ticket = given;
  });
}

bp_status bp_plan_profile(bp_plan plan, const bp_binding* inputs, uint32_t input_count,
                          const bp_binding* outputs, uint32_t output_count,
                          bp_profile_callback report, void* user) {
  return guarded([&] {
    if (report == nullptr) fail(BP_INVALID_ARGUMENT, "the argument 'report' is NULL");
    std::vector<Plan::Step> steps =
        enter<Plan>(plan)->profile(required_array(inputs, input_count, "inputs"),
                                   required_array(outputs, output_count, "outputs"));
    for (Plan::Step& step : steps) {
      step.span.label = step.label.c_str();
      report(user, &step.span);
    }
  });
}
