#include "train/trainer.hpp"

#include <algorithm>
#include <array>
#include <backplane/host/boundary.hpp>
#include <cfloat>
#include <cmath>
#include <utility>

namespace backplane::train {
namespace {

constexpr std::size_t plan_limit = 16;

/// So that each gradient can be read in whole vectors on any device.
constexpr std::uint64_t gradient_alignment = 256;

std::vector<float> class_weights_of(const bp_trainer_options& options) {
  const Span<const float> given =
      core::required_array(options.class_weights, options.class_weight_count, "class_weights");
  if (!given.empty() && options.loss != BP_LOSS_CROSS_ENTROPY) {
    fail(BP_INVALID_ARGUMENT, "only the cross-entropy loss takes class weights");
  }
  for (const float weight : given) {
    if (weight >= 0 && std::isfinite(weight)) continue;
    fail(BP_INVALID_ARGUMENT, "a class weight is ", weight,
         "; each must be finite, and not negative");
  }
  return {given.begin(), given.end()};
}

StepOptions step_options(const bp_trainer_options& options, const Definition& network) {
  if (options.loss > BP_LOSS_OUTPUT) core::refuse_unknown(options.loss, "loss");
  const bp_precision precision = core::known_precision(options.precision);
  return {options.loss, precision, UpdateRule(options), class_weights_of(options),
          precision == BP_PRECISION_F16 || network.has_float16()};
}

std::string state_entry(const std::string& weight, const char* state) {
  return concat("optimizer/", weight, '/', state);
}

/// Of the magnitudes; false for a NaN too.
bool is_below(Span<const float> values, float limit) {
  return std::ranges::all_of(values, [limit](float x) { return std::abs(x) < limit; });
}

}  // namespace

Trainer::Trainer(Device device, std::unique_ptr<Definition> network,
                 const bp_trainer_options& options)
    : network_(std::move(network)),
      options_(step_options(options, *network_)),
      progress_{.seed = options.seed, .rate = options_.rule.first_rate()},
      state_(std::move(device)) {
  if (trainable_elements() == 0) {
    fail(BP_INVALID_ARGUMENT, "there is nothing to train: the network has no weights, or all of ",
         "them are frozen");
  }
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const nn::Tensor initial = network_->initial_value(index, options.seed);
    WeightBuffers& buffers = state_.weights.emplace_back();
    buffers.value = state_.device.allocate(initial.bytes());
    state_.queue.write(buffers.value, initial.data(), initial.bytes());
    if (!weights()[index].trainable()) continue;
    buffers.gradient_offset = state_.gradient_bytes;
    state_.gradient_bytes +=
        (initial.bytes() + gradient_alignment - 1) / gradient_alignment * gradient_alignment;
    while (buffers.state.size() < options_.rule.state_names().size()) {
      buffers.state.push_back(state_.zeros(initial.bytes()));
    }
  }
}

std::uint64_t Trainer::trainable_elements() const {
  std::uint64_t count = 0;
  for (const Weight& weight : weights()) {
    if (weight.trainable()) count += static_cast<std::uint64_t>(product(weight.shape));
  }
  return count;
}

void Trainer::set_rate(double rate) {
  check_rate(rate);
  const auto narrow = static_cast<float>(rate);
  if (has_guarded_steps_) {
    state_.queue.write(state_.control.at(offsetof(Control, rate)), &narrow, sizeof narrow);
  }
  progress_.rate = rate;
}

Batch Trainer::checked(Span<const bp_argument> arguments) const {
  return {arguments, network_->input_names(), options_.loss != BP_LOSS_OUTPUT};
}

void Trainer::prepare(std::initializer_list<StepKind> kinds, const std::vector<TensorType>& batch) {
  for (std::string refusals;;) {
    try {
      for (const StepKind kind : kinds) plan(kind, batch);
      return;
    } catch (const Declined& declined) {
      refusals += concat(refusals.empty() ? "" : "\n", declined.what());
      if (!move_to_next_device()) fail(BP_UNSUPPORTED, refusals);
    }
  }
}

Step& Trainer::plan(StepKind kind, const std::vector<TensorType>& batch) {
  const auto found = std::ranges::find_if(plans_, [&](const Prepared& plan) {
    return plan.kind == kind && (kind == StepKind::update || plan.batch == batch);
  });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    return plans_.front().step;
  }
  // An old plan may be about to go, and holds the fault of its latest runs.
  settle();
  if (kind == StepKind::backward && !state_.gradients) {
    state_.gradients = state_.zeros(state_.gradient_bytes);
  }
  plans_.push_front({kind, batch, prepare_step(kind, batch, *network_, options_, state_)});
  if (plans_.size() > plan_limit) plans_.pop_back();
  return plans_.front().step;
}

bool Trainer::move_to_next_device() {
  Device next = state_.device.open_next();
  if (!next) return false;
  DeviceState left = std::exchange(state_, state_.copy_to(std::move(next)));
  if (!first_queue_) first_queue_ = std::move(left.queue);
  plans_.clear();
  staging_.clear();
  return true;
}

void Trainer::write_control(float gradient_factor) const {
  const Control control{progress_.seed,
                        progress_.passes,
                        static_cast<float>(progress_.rate),
                        static_cast<float>(progress_.steps + 1),
                        progress_.loss_scale,
                        gradient_factor};
  state_.queue.write(state_.control, &control, sizeof control);
}

const Step& Trainer::bound(StepKind kind, const Batch& batch) {
  Step& step = plan(kind, batch.types());
  if (step.classes > 0) batch.check_labels(step.classes);
  if (step.has_soft_labels) batch.check_probabilities();
  staging_.resize(batch.types().size());
  for (std::size_t i = 0; i < staging_.size(); ++i) {
    step.inputs[step.batch_slots[i]] = batch.place(i, state_, first_queue_, staging_[i]);
  }
  if (!has_guarded_steps_) write_control();
  return step;
}

double Trainer::learn(const Batch& batch, bool updates, std::vector<ProfileSpan>* spans) {
  prepare({StepKind::backward, StepKind::update}, batch.types());
  const Step& step = bound(StepKind::backward, batch);
  has_gradients_ = false;
  unfit_gradients_.clear();
  const Metrics metrics = run_backward(step, spans);
  if (metrics.fault != Fault::none) {
    throw step.failure(metrics.fault, state_.queue, concat("at step ", progress_.steps + 1));
  }
  ++progress_.passes;
  if (options_.scales_loss) {
    progress_.loss_scale = loss_scale::after_success(progress_.loss_scale, progress_.passes);
  }
  if (updates) apply_gradients(spans);
  has_gradients_ = !updates;
  return metrics.loss;
}

Metrics Trainer::run_backward(const Step& step, std::vector<ProfileSpan>* spans) {
  for (const float before = progress_.loss_scale;;) {
    if (spans != nullptr) spans->clear();
    step.run(spans);
    Metrics metrics{};
    state_.queue.read(state_.metrics, &metrics, sizeof metrics);
    if (metrics.fault != Fault::gradient || !options_.scales_loss ||
        progress_.loss_scale <= loss_scale::least) {
      if (metrics.fault != Fault::none) progress_.loss_scale = before;
      return metrics;
    }
    progress_.loss_scale = loss_scale::after_overflow(progress_.loss_scale);
    write_control();
  }
}

void Trainer::apply_gradients(std::vector<ProfileSpan>* spans) {
  plan(StepKind::update, {}).run(spans);
  ++progress_.steps;
}

double Trainer::step(Span<const bp_argument> batch) {
  report_skipped_steps();
  return learn(checked(batch), true);
}

double Trainer::backward(Span<const bp_argument> batch) {
  report_skipped_steps();
  return learn(checked(batch), false);
}

std::vector<ProfileSpan> Trainer::profile(Span<const bp_argument> batch) {
  report_skipped_steps();
  std::vector<ProfileSpan> spans;
  learn(checked(batch), true, &spans);
  return spans;
}

void Trainer::require_gradients() const {
  if (has_gradients_) return;
  fail(BP_INVALID_ARGUMENT, "there are no gradients; call backward first, since step keeps none");
}

const Buffer& Trainer::share_gradients() {
  require_gradients();
  shares_gradients_ = true;
  return state_.gradients;
}

void Trainer::scale_gradients(double factor) {
  if (!(std::abs(factor) <= FLT_MAX)) fail(BP_INVALID_ARGUMENT, "the factor must be finite");
  share_gradients();
  prepare({StepKind::scale}, {});
  write_control(static_cast<float>(factor));
  plan(StepKind::scale, {}).run();
  state_.queue.wait();
}

void Trainer::require_fit_gradients() {
  constexpr const char* unfit =
      " is NaN, infinite or too large for the optimizer, so the update has changed nothing";
  if (shares_gradients_) {
    prepare({StepKind::judge}, {});
    plan(StepKind::judge, {}).run();
    Metrics metrics{};
    state_.queue.read(state_.metrics, &metrics, sizeof metrics);
    if (metrics.fault != Fault::none) fail(BP_FAILED, "a gradient in the buffer", unfit);
  } else if (!unfit_gradients_.empty()) {
    fail(BP_FAILED, "the gradient that was written for '", *unfit_gradients_.begin(), "'", unfit);
  }
}

void Trainer::update() {
  report_skipped_steps();
  require_gradients();
  require_fit_gradients();
  prepare({StepKind::update}, {});
  write_control();
  apply_gradients(nullptr);
}

void Trainer::enqueue_step(Span<const bp_argument> arguments) {
  const Batch batch = checked(arguments);
  // A CPU's run is over when it returns, so the host can decide on the update at no cost.
  // With a scaled loss it must, since it repeats a pass that overflows.
  if (state_.is_cpu || options_.scales_loss) {
    try {
      learn(batch, true);
    } catch (const FaultyPass& fault) {
      ++skipped_;
      skip_cause_ = fault;
    }
    return;
  }
  prepare({StepKind::guarded_step}, batch.types());
  bound(StepKind::guarded_step, batch).run();
  has_guarded_steps_ = true;
  has_gradients_ = false;
  ++progress_.passes;
  ++progress_.steps;
}

void Trainer::settle() {
  if (!has_guarded_steps_) return;
  Control control{};
  state_.queue.read(state_.control, &control, sizeof control);
  has_guarded_steps_ = false;
  const std::uint64_t skipped = progress_.passes - control.pass;
  if (skipped == 0) return;
  progress_.passes -= skipped;
  progress_.steps -= skipped;
  skipped_ += skipped;
  for (const Prepared& prepared : plans_) {
    if (prepared.kind != StepKind::guarded_step) continue;
    const Fault fault = state_.queue.read<Fault>(prepared.step.fault)[0];
    state_.queue.write(prepared.step.fault, std::array{Fault::none});
    if (fault != Fault::none) skip_cause_ = prepared.step.failure(fault, state_.queue, "in a step");
  }
}

void Trainer::report_skipped_steps() {
  settle();
  if (skipped_ == 0) return;
  const std::uint64_t skipped = std::exchange(skipped_, 0);
  const Error cause = skip_cause_.value_or(Error(BP_FAILED, "the device did not run them"));
  skip_cause_.reset();
  fail(cause.status(), skipped, " of the enqueued steps ", skipped == 1 ? "was" : "were",
       " skipped: ", cause.what());
}

void Trainer::wait() {
  if (!has_guarded_steps_) state_.queue.wait();
  report_skipped_steps();
}

Metrics Trainer::evaluate(Span<const bp_argument> arguments) {
  report_skipped_steps();
  const Batch batch = checked(arguments);
  prepare({StepKind::evaluate}, batch.types());
  const Step& step = bound(StepKind::evaluate, batch);
  step.run();
  step.verify_report(state_.queue);
  Metrics metrics{};
  state_.queue.read(state_.metrics, &metrics, sizeof metrics);
  if (options_.loss != BP_LOSS_CROSS_ENTROPY) metrics.accuracy = NAN;
  return metrics;
}

std::vector<Trainer::Stored> Trainer::select(Part part, const char* name, std::size_t count) const {
  if (part == Part::gradient) require_gradients();
  const std::size_t named = name != nullptr ? network_->find(name) : 0;
  std::vector<Stored> chosen;
  std::size_t elements = 0;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    if (name != nullptr ? index != named : !weight.trainable()) continue;
    if (part == Part::gradient && !weight.trainable()) {
      fail(BP_INVALID_ARGUMENT, "'", weight.name, "' is not trained, and so has no gradient");
    }
    chosen.push_back(
        {weight.name, weight.type(),
         part == Part::weight ? bp_binding(state_.weights[index].value) : state_.gradient(index)});
    elements += static_cast<std::size_t>(product(weight.shape));
  }
  if (count != elements) {
    fail(BP_INVALID_ARGUMENT, name != nullptr ? concat("'", name, "' has ") : "the weights have ",
         elements, " elements, but the array has ", count);
  }
  return chosen;
}

void Trainer::read(Part part, const char* name, Span<float> values) const {
  for (const Stored& stored : select(part, name, values.size())) {
    state_.queue.read(stored.place, values.data(), stored.type.bytes());
    values = values.subspan(static_cast<std::size_t>(stored.type.count()));
  }
}

void Trainer::write(Part part, const char* name, Span<const float> values) {
  for (const Stored& stored : select(part, name, values.size())) {
    const Span<const float> own = values.first(static_cast<std::size_t>(stored.type.count()));
    state_.queue.write(stored.place, own);
    values = values.subspan(own.size());
    if (part != Part::gradient) continue;
    unfit_gradients_.erase(stored.name);
    if (!is_below(own, options_.rule.gradient_limit())) unfit_gradients_.insert(stored.name);
  }
}

std::vector<Trainer::Stored> Trainer::checkpoint_contents() const {
  std::vector<Stored> contents;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    const WeightBuffers& buffers = state_.weights[index];
    contents.push_back({weight.name, weight.type(), buffers.value});
    for (std::size_t i = 0; i < buffers.state.size(); ++i) {
      contents.push_back({state_entry(weight.name, options_.rule.state_names()[i]), weight.type(),
                          buffers.state[i]});
    }
  }
  return contents;
}

nn::Tensor Trainer::download_finite(const Stored& stored) const {
  nn::Tensor tensor(stored.type);
  state_.queue.read(stored.place, tensor.data(), tensor.bytes());
  const auto* values = reinterpret_cast<const float*>(tensor.data());
  if (!is_below({values, static_cast<std::size_t>(tensor.count())}, INFINITY)) {
    fail(BP_FAILED, "'", stored.name, "' holds NaN or infinity after step ", progress_.steps,
         ": training has diverged, so nothing was written; lower the learning rate");
  }
  return tensor;
}

void Trainer::save(const std::string& path, const std::string& note) {
  report_skipped_steps();
  Checkpoint checkpoint{options_.rule.name(), progress_, note, {}};
  for (const Stored& stored : checkpoint_contents()) {
    if (!checkpoint.tensors.emplace(stored.name, download_finite(stored)).second) {
      fail(BP_INVALID_ARGUMENT, "a checkpoint cannot hold two tensors named '", stored.name, "'");
    }
  }
  write_checkpoint(path, checkpoint);
}

void Trainer::fill_in_changed_roles(Checkpoint& checkpoint) const {
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    if (!weight.may_change_role) continue;
    checkpoint.tensors.try_emplace(weight.name, network_->initial_value(index, progress_.seed));
    const nn::Tensor zeros(weight.type());
    std::fill_n(zeros.data(), zeros.bytes(), std::byte{0});
    for (const char* state : options_.rule.state_names()) {
      if (weight.trainable()) {
        checkpoint.tensors.try_emplace(state_entry(weight.name, state), zeros);
      } else {
        checkpoint.tensors.erase(state_entry(weight.name, state));
      }
    }
  }
}

void Trainer::load(const std::string& path) {
  Checkpoint checkpoint = read_checkpoint(path);
  const auto misfit = [&path](const std::string& why) {
    fail(BP_BAD_FILE, "the checkpoint ", path, " does not fit: ", why,
         "; it needs the same network, optimizer and frozen weights");
  };
  if (checkpoint.optimizer != options_.rule.name()) {
    misfit(concat("its optimizer is ", checkpoint.optimizer, ", not ", options_.rule.name()));
  }
  const std::vector<Stored> contents = checkpoint_contents();
  fill_in_changed_roles(checkpoint);
  std::map<std::string, nn::Tensor> surplus = checkpoint.tensors;
  for (const Stored& stored : contents) {
    const auto found = surplus.extract(stored.name);
    if (!found) misfit(concat("it has no '", stored.name, "'"));
    if (found.mapped().type() != stored.type) {
      misfit(concat("its '", stored.name, "' is ", found.mapped().type(), ", not ", stored.type));
    }
  }
  if (!surplus.empty()) misfit(concat("it also has '", surplus.begin()->first, "'"));

  settle();
  for (const Stored& stored : contents) {
    state_.queue.write(stored.place, checkpoint.tensors.at(stored.name).data(),
                       stored.type.bytes());
  }
  progress_ = checkpoint.progress;
  has_gradients_ = false;
}

std::string Trainer::to_onnx() {
  report_skipped_steps();
  std::vector<nn::Tensor> values;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    values.push_back(download_finite({weight.name, weight.type(), state_.weights[index].value}));
  }
  return network_->to_onnx(values);
}

}  // namespace backplane::train
