#include "inspect/verdicts.hpp"

#include <backplane/nn.hpp>

#include "bench/model_inputs.hpp"

namespace backplane::cli {
namespace {

using TrialInputs = std::vector<HostTensor>;

/// Sets of inputs, the likeliest first. Empty if none can be made up.
std::vector<TrialInputs> trial_inputs(const std::vector<Port>& ports,
                                      const std::vector<std::string>& shapes) {
  if (!shapes.empty()) return {tensors_of(bench_inputs(ports, {}, shapes))};
  if (std::ranges::any_of(ports,
                          [](const Port& port) { return !port.shape || port.is_sequence; })) {
    return {};
  }
  std::vector<TrialInputs> trials;
  for (const std::int64_t likely : {64, 1, 512}) {
    std::vector<Port> fixed = ports;
    double bytes = 0;
    for (Port& port : fixed) {
      double count = 1;
      for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
        std::int64_t& extent = (*port.shape)[axis];
        if (extent < 0) extent = axis == 0 ? 1 : likely;
        count *= static_cast<double>(extent);
      }
      bytes += count * static_cast<double>(bp_element_size(port.element));
    }
    constexpr double max_bytes = 256 << 20;
    if (bytes <= max_bytes) trials.push_back(tensors_of(bench_inputs(fixed, {}, {})));
  }
  return trials;
}

DeviceVerdict judge_steps(const std::string& device, const std::vector<Step>& steps) {
  const auto is_elsewhere = [&](const Step& step) { return step.device != device; };
  const auto first = std::ranges::find_if(steps, is_elsewhere);
  if (first == steps.end()) return {device, "yes", {}};
  return {device, "partly",
          concat(std::ranges::count_if(steps, is_elsewhere), " of ", steps.size(), " steps run on ",
                 first->device, ", such as ", first->node_type, ": ", first->reason)};
}

DeviceVerdict judge_device(const Device& device, const Model& model,
                           const std::vector<TrialInputs>& trials, bp_precision precision) {
  const Session session(device, model, {.precision = precision});
  const Queue queue = device.create_queue();
  std::string refusal;
  for (const TrialInputs& inputs : trials) {
    std::vector<Argument> arguments;
    for (const HostTensor& input : inputs) {
      arguments.emplace_back(input.type, input.bytes.data(), input.bytes.size());
    }
    try {
      return judge_steps(device.id(), session.prepare(queue, arguments).explain());
    } catch (const Error& error) {
      if (error.status() != BP_INVALID_ARGUMENT) throw;
      if (refusal.empty()) refusal = concat(" (", error.what(), ')');
    }
  }
  return {device.id(), "unknown",
          "the model loads, but no inputs could be made up for it; try --shape" + refusal};
}

}  // namespace

std::vector<DeviceVerdict> judge_devices(const std::string& model_path,
                                         const std::vector<std::string>& shapes,
                                         const SharedOptions& shared) {
  Model model;
  std::string refusal;
  try {
    model = Model::load(model_path);
  } catch (const Error& error) {
    refusal = error.what();
  }
  std::vector<TrialInputs> trials;
  if (model) trials = trial_inputs(model.inputs(), shapes);

  const Runtime runtime(shared.runtime);
  const std::vector<bp_device_info> usable = runtime.devices(shared.device);
  // Opening says why there is none.
  if (usable.empty()) runtime.open(shared.device);
  std::vector<DeviceVerdict> verdicts;
  for (const bp_device_info& info : usable) {
    try {
      verdicts.push_back(model ? judge_device(runtime.open(info.id, shared.device_options), model,
                                              trials, shared.precision)
                               : DeviceVerdict{info.id, "no", refusal});
    } catch (const Error& error) {
      verdicts.push_back({info.id, "no", error.what()});
    }
  }
  return verdicts;
}

}  // namespace backplane::cli
