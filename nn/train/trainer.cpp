#include "train/trainer.hpp"

#include <algorithm>
#include <backplane/host/boundary.hpp>
#include <cmath>

namespace backplane::train {
namespace {

constexpr std::size_t plan_limit = 16;

Recipe recipe_of(const bp_trainer_options& options) {
  if (options.loss > BP_LOSS_OUTPUT) core::refuse_unknown(options.loss, "loss");
  return {options.loss, core::known_precision(options.precision), UpdateRule(options)};
}

}  // namespace

Trainer::Trainer(Device device, std::unique_ptr<Definition> network,
                 const bp_trainer_options& options)
    : network_(std::move(network)),
      recipe_(recipe_of(options)),
      progress_{.seed = options.seed, .rate = recipe_.rule.first_rate()} {
  if (trainable_elements() == 0) {
    fail(BP_INVALID_ARGUMENT, "there is nothing to train: the network has no weights, or all of ",
         "them are frozen");
  }
  state_.queue = device.create_queue();
  state_.control = device.allocate(sizeof(Control));
  state_.metrics = device.allocate(sizeof(Metrics));
  state_.device = std::move(device);
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const nn::Tensor initial = network_->initial_value(index, options.seed);
    WeightBuffers& buffers = state_.weights.emplace_back();
    buffers.value = state_.device.allocate(initial.bytes());
    state_.queue.write(buffers.value, initial.data(), initial.bytes());
    while (weights()[index].trainable() &&
           buffers.state.size() < recipe_.rule.state_names().size()) {
      buffers.state.push_back(zeros(initial.type()));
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
  progress_.rate = rate;
}

Buffer Trainer::zeros(const TensorType& type) const {
  Buffer buffer = state_.device.allocate(type.bytes());
  state_.queue.write(buffer, std::vector<std::byte>(type.bytes()));
  return buffer;
}

void Trainer::allocate_gradients() {
  for (std::size_t index = 0; index < weights().size(); ++index) {
    Buffer& gradient = state_.weights[index].gradient;
    if (weights()[index].trainable() && !gradient) gradient = zeros(weights()[index].type());
  }
}

Step& Trainer::prepared(Work work, const std::vector<TensorType>& batch) {
  const auto found = std::find_if(plans_.begin(), plans_.end(), [&](const Prepared& plan) {
    return plan.work == work && plan.batch == batch;
  });
  if (found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
  } else {
    plans_.push_front({work, batch, prepare_step(work, batch, *network_, recipe_, state_)});
    if (plans_.size() > plan_limit) plans_.pop_back();
  }
  return plans_.front().step;
}

void Trainer::write_control() const {
  const Control control{progress_.seed, progress_.passes, static_cast<float>(progress_.rate),
                        static_cast<float>(progress_.steps + 1)};
  state_.queue.write(state_.control, &control, sizeof control);
}

const Step& Trainer::bound(Work work, Span<const bp_argument> arguments) {
  const Batch batch(arguments, network_->input_names(), recipe_.loss != BP_LOSS_OUTPUT);
  Step& step = prepared(work, batch.types());
  if (step.classes > 0) batch.check_labels(step.classes);
  staging_.resize(batch.types().size());
  for (std::size_t i = 0; i < staging_.size(); ++i) {
    step.inputs[step.batch_slots[i]] = batch.place(i, state_.device, state_.queue, staging_[i]);
  }
  write_control();
  return step;
}

void Trainer::count_step() {
  has_gradients_ = false;
  ++progress_.passes;
  ++progress_.steps;
}

void Trainer::step(Span<const bp_argument> batch) {
  bound(Work::step, batch).run();
  count_step();
}

std::vector<ProfileSpan> Trainer::profile(Span<const bp_argument> batch) {
  const Step& step = bound(Work::step, batch);
  std::vector<ProfileSpan> spans = step.plan.profile(step.inputs, step.outputs);
  count_step();
  return spans;
}

void Trainer::backward(Span<const bp_argument> batch) {
  allocate_gradients();
  bound(Work::backward, batch).run();
  has_gradients_ = true;
  ++progress_.passes;
}

void Trainer::update() {
  if (!has_gradients_) {
    fail(BP_INVALID_ARGUMENT, "there are no gradients to update with; call backward first");
  }
  write_control();
  prepared(Work::update, {}).run();
  ++progress_.steps;
}

void Trainer::evaluate(Span<const bp_argument> batch) { bound(Work::evaluate, batch).run(); }

Metrics Trainer::metrics() const {
  Metrics metrics{NAN, NAN};
  const bool has_accuracy =
      plans_.front().work == Work::evaluate && recipe_.loss == BP_LOSS_CROSS_ENTROPY;
  state_.queue.read(state_.metrics, &metrics, has_accuracy ? sizeof metrics : sizeof metrics.loss);
  return metrics;
}

double Trainer::finite_loss() const {
  const double loss = metrics().loss;
  if (!std::isfinite(loss)) {
    fail(BP_FAILED, "the loss is ", std::isnan(loss) ? "NaN" : "infinite", " at step ",
         progress_.passes, ": training has diverged; lower the learning rate, or check the data");
  }
  return loss;
}

std::vector<Trainer::Stored> Trainer::select(Part part, const char* name, std::size_t count) const {
  if (part == Part::gradient && !has_gradients_) {
    fail(BP_INVALID_ARGUMENT, "there are no gradients; backward keeps them, and step does not");
  }
  const std::size_t named = name != nullptr ? network_->find(name) : 0;
  std::vector<Stored> chosen;
  std::size_t elements = 0;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    if (name != nullptr ? index != named : !weight.trainable()) continue;
    if (part == Part::gradient && !weight.trainable()) {
      fail(BP_INVALID_ARGUMENT, "'", weight.name, "' is not trained, and so has no gradient");
    }
    const WeightBuffers& buffers = state_.weights[index];
    chosen.push_back(
        {weight.name, weight.type(), part == Part::weight ? buffers.value : buffers.gradient});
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
    state_.queue.write(stored.place, values.data(), stored.type.bytes());
    values = values.subspan(static_cast<std::size_t>(stored.type.count()));
  }
}

std::vector<Trainer::Stored> Trainer::checkpoint_contents() const {
  std::vector<Stored> contents;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    const WeightBuffers& buffers = state_.weights[index];
    contents.push_back({weight.name, weight.type(), buffers.value});
    for (std::size_t i = 0; i < buffers.state.size(); ++i) {
      contents.push_back({concat("optimizer/", weight.name, '/', recipe_.rule.state_names()[i]),
                          weight.type(), buffers.state[i]});
    }
  }
  return contents;
}

nn::Tensor Trainer::download_finite(const Stored& stored) const {
  nn::Tensor tensor(stored.type);
  state_.queue.read(stored.place, tensor.data(), tensor.bytes());
  const auto* values = reinterpret_cast<const float*>(tensor.data());
  if (!std::all_of(values, values + tensor.count(), [](float x) { return std::isfinite(x); })) {
    fail(BP_FAILED, "'", stored.name, "' holds NaN or infinity after step ", progress_.steps,
         ": training has diverged, so nothing was written; lower the learning rate");
  }
  return tensor;
}

void Trainer::save(const std::string& path, const std::string& note) const {
  Checkpoint checkpoint{recipe_.rule.name(), progress_, note, {}};
  for (const Stored& stored : checkpoint_contents()) {
    if (!checkpoint.tensors.emplace(stored.name, download_finite(stored)).second) {
      fail(BP_INVALID_ARGUMENT, "a checkpoint cannot hold two tensors named '", stored.name, "'");
    }
  }
  write_checkpoint(path, checkpoint);
}

void Trainer::load(const std::string& path) {
  const Checkpoint checkpoint = read_checkpoint(path);
  const auto misfit = [&path](const std::string& why) {
    fail(BP_BAD_FILE, "the checkpoint ", path, " does not fit: ", why,
         "; it needs the same network, optimizer and frozen weights");
  };
  if (checkpoint.optimizer != recipe_.rule.name()) {
    misfit(concat("its optimizer is ", checkpoint.optimizer, ", not ", recipe_.rule.name()));
  }
  const std::vector<Stored> contents = checkpoint_contents();
  std::map<std::string, nn::Tensor> surplus = checkpoint.tensors;
  for (const Stored& stored : contents) {
    const auto found = surplus.extract(stored.name);
    if (!found) misfit(concat("it has no '", stored.name, "'"));
    if (found.mapped().type() != stored.type) {
      misfit(concat("its '", stored.name, "' is ", found.mapped().type(), ", not ", stored.type));
    }
  }
  if (!surplus.empty()) misfit(concat("it also has '", surplus.begin()->first, "'"));

  for (const Stored& stored : contents) {
    state_.queue.write(stored.place, checkpoint.tensors.at(stored.name).data(),
                       stored.type.bytes());
  }
  progress_ = checkpoint.progress;
  has_gradients_ = false;
}

std::string Trainer::to_onnx() {
  std::vector<nn::Tensor> values;
  for (std::size_t index = 0; index < weights().size(); ++index) {
    const Weight& weight = weights()[index];
    values.push_back(download_finite({weight.name, weight.type(), state_.weights[index].value}));
  }
  return network_->to_onnx(values);
}

}  // namespace backplane::train
