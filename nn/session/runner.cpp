#include "session/runner.hpp"

#include "session/binder.hpp"
#include "session/host_steps.hpp"
#include "session/pieces.hpp"

namespace backplane::nn {

bp_ticket Runner::run_region(Region& region, const Frame& frame, Bindings outputs,
                             RunTrace* trace) {
  Executable& executable = region.executable();
  Binder binder(context_, frame, executable.reads_input);
  binder.upload(staging_);
  const bp_ticket ticket =
      executable.run(context_, binder.inputs(), outputs,
                     trace != nullptr && trace->steps ? &*trace->steps : nullptr);
  binder.download(false);
  return ticket;
}

void Runner::hand_over(Region& region, Frame& frame, RunTrace* trace) {
  std::vector<Held> values;
  std::vector<bp_binding> outputs;
  values.reserve(region.next().size());
  for (const auto& [id, earlier, made] : region.next()) {
    if (earlier) {
      values.push_back(frame.values[*earlier]);
    } else if (made.constant) {
      values.emplace_back(Held::of(made.constant)).constant = made.constant;
    } else {
      outputs.push_back(values.emplace_back(context_.allocate(made.type)).place);
    }
  }
  if (!region.executable().stages.empty()) run_region(region, frame, outputs, trace);
  frame.values = std::move(values);
  frame.site.live.clear();
  for (const Handover& handover : region.next()) frame.site.live.push_back(handover.id);
}

void Runner::take_step(const HostStep& step, Frame& frame, RunTrace* trace) {
  const Node& node = *step.node;
  const auto is_kept = [&](ValueId id) { return std::ranges::binary_search(step.kept, id); };
  std::vector<Held> inputs;
  for (const ValueId id : step.inputs) inputs.push_back(id == BP_NONE ? Held() : frame.at(id));
  std::vector<Held> captures;
  for (const ValueId id : step.captures) captures.push_back(frame.at(id));
  // What is not kept goes first, so that a sequence with no other owner can grow in place.
  std::size_t count = 0;
  for (std::size_t i = 0; i < frame.values.size(); ++i) {
    if (!is_kept(frame.site.live[i])) continue;
    frame.site.live[count] = frame.site.live[i];
    std::swap(frame.values[count++], frame.values[i]);
  }
  frame.site.live.resize(count);
  frame.values.resize(count);

  const auto run_body = [&](std::vector<Held> arguments) {
    const Body& body = node.branches[0];
    Frame iteration(body, body.outputs);
    for (std::size_t i = 0; i < captures.size(); ++i) iteration.add(step.captures[i], captures[i]);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      // As a constant, a loop's first value would have a region of its own.
      arguments[i].constant = {};
      iteration.add(body.inputs[i], std::move(arguments[i]));
    }
    return evaluate(std::move(iteration), trace);
  };
  std::vector<Held> outputs =
      run_host_step({NodeAttributes(node), std::move(inputs), context_, run_body});
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (!is_kept(node.outputs[i])) continue;
    if (i >= outputs.size()) fail(BP_INVALID_ARGUMENT, describe(node), ": it has no output ", i);
    frame.add(node.outputs[i], std::move(outputs[i]));
  }
}

std::shared_ptr<Region> Runner::advance(Frame& frame, RunTrace* trace) {
  for (;;) {
    context_.stop_if_cancelled();
    std::shared_ptr<Region> region = regions_.find(frame, context_);
    if (trace != nullptr && std::ranges::find(trace->regions, region) == trace->regions.end()) {
      trace->regions.push_back(region);
    }
    if (region->is_last()) return region;
    hand_over(*region, frame, trace);
    if (const std::optional<HostStep>& step = region->step()) take_step(*step, frame, trace);
  }
}

std::vector<Held> Runner::evaluate(Frame frame, RunTrace* trace) {
  hand_over(*advance(frame, trace), frame, trace);
  std::vector<Held> results;
  for (const ValueId id : frame.site.wanted) results.push_back(frame.at(id));
  return results;
}

Output Runner::copy_out(const Held& value, bool on_device) {
  Output output{value.type, {}, {}};
  if (value.items) {
    output.items.emplace();
    for (const Held& item : *value.items) output.items->push_back(copy_out(item, on_device));
  } else if (value.is_tensor() && on_device) {
    output.buffer = context_.deployment().devices.primary().device.allocate(value.type.bytes());
    copy_to(context_, output.buffer, value);
  } else if (value.is_tensor()) {
    Held copy = value;
    const Tensor& read = copy.read(context_.queue());
    output.tensor = value.on_host ? Tensor(read.type(), read.data()) : read;
  }
  return output;
}

std::vector<Output> Runner::run(const Request& request, const bp_run_options& options) {
  const bool on_stream = (options.flags & BP_RUN_ON_STREAM) != 0;
  const bool on_device = (options.flags & BP_RUN_RESULTS_ON_DEVICE) != 0;
  Frame frame(request);
  for (const Held& input : frame.values) {
    input.require_elements();
    if (input.items) std::ranges::for_each(*input.items, &Held::require_elements);
  }
  context_.reports().begin_run(context_.queue());
  if (on_stream) context_.queue().follow_stream(options.stream);
  std::shared_ptr<Region> last;
  try {
    if (std::optional<std::vector<Output>> outputs = decode(frame, options))
      return std::move(*outputs);
    if (frame.hands_over_results) {
      std::vector<Output> outputs;
      for (const Held& value : evaluate(frame, nullptr)) {
        outputs.push_back(copy_out(value, on_device));
      }
      context_.reports().finish(context_.queue());
      context_.queue().wait();
      return outputs;
    }
    last = advance(frame);
  } catch (...) {
    context_.drain();
    throw;
  }
  return finish(last->executable(), frame, nullptr, options);
}

std::optional<std::vector<Output>> Runner::decode(const Frame& frame,
                                                  const bp_run_options& options) {
  if (!decoding_) decoding_.emplace(*context_.deployment().network);
  if (!decoding_->has_cache()) return {};
  Frame padded = frame;
  std::optional<DecodingRun> run = decoding_->begin(padded, context_);
  if (run) run->fix_addresses(padded, (options.flags & BP_RUN_RESULTS_ON_DEVICE) != 0);
  try {
    if (run) return finish(run->executable(), padded, &*run, options);
  } catch (const Error& error) {
    // A plan for these very shapes tells which value is out of which range.
    if (error.status() != BP_INVALID_ARGUMENT) throw;
  }
  return {};
}

std::vector<Output> Runner::finish(Executable& executable, const Frame& frame,
                                   DecodingRun* decoding, const bp_run_options& options) {
  const bool on_stream = (options.flags & BP_RUN_ON_STREAM) != 0;
  const bool on_device = (options.flags & BP_RUN_RESULTS_ON_DEVICE) != 0;
  std::vector<Output> outputs;
  outputs.reserve(executable.output_types.size());
  Binder binder(context_, frame, executable.reads_input);
  for (std::size_t i = 0; i < executable.output_types.size(); ++i) {
    Output& output = outputs.emplace_back();
    output.type = decoding != nullptr ? decoding->output_type(i) : executable.output_types[i];
    if (!on_device) output.tensor = Tensor(output.type);
    if (decoding != nullptr && decoding->output_place(i).buffer != 0) {
      binder.add_output(decoding->output_place(i));
    } else if (on_device) {
      output.buffer = context_.deployment().devices.primary().device.allocate(output.type.bytes());
      binder.add_output(output.buffer);
    } else {
      binder.add_output(output.tensor);
    }
  }
  binder.upload(staging_);
  executable.run(context_, binder.inputs(), binder.outputs());
  if (decoding != nullptr) decoding->copy_out(outputs);
  if (on_stream) context_.queue().lead_stream(options.stream);
  binder.download(!(on_stream && on_device));
  return outputs;
}

}  // namespace backplane::nn
