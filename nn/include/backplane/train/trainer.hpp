#pragma once

#include <backplane/train/trainer.h>

#include <backplane/nn/session.hpp>
#include <backplane/train/network.hpp>
#include <memory>
#include <string>
#include <vector>

namespace backplane {

/// See bp_trainer_options. Here 0 is 0, so start from one of the three functions below.
struct Optimizer {
  bp_optimizer kind = BP_OPTIMIZER_SGD;
  double rate = 0.01;
  double weight_decay = 0;
  double momentum = 0;
  double beta2 = 0;
  double epsilon = 0;
};

inline Optimizer sgd(double rate = 0.01, double momentum = 0, double weight_decay = 0) {
  return {BP_OPTIMIZER_SGD, rate, weight_decay, momentum};
}
inline Optimizer adamw(double rate = 0.001, double weight_decay = 0.01) {
  return {BP_OPTIMIZER_ADAMW, rate, weight_decay, 0.9, 0.999, 1e-8};
}
inline Optimizer adadelta(double rate = 1, double weight_decay = 0) {
  return {BP_OPTIMIZER_ADADELTA, rate, weight_decay, 0.9, 0, 1e-6};
}

/// See bp_trainer_options.
struct TrainerOptions {
  Optimizer optimizer = {};
  bp_loss loss = BP_LOSS_CROSS_ENTROPY;
  bp_precision precision = BP_PRECISION_F32;
  std::uint64_t seed = 0;
  std::vector<std::string> frozen = {};
  std::string output = {};
  std::vector<std::string> trained = {};
  std::vector<float> class_weights = {};
  double max_gradient_norm = 0;
};

struct WeightInfo {
  std::string name;
  Shape shape;
  bool trainable = false;
};

struct Evaluation {
  double loss = 0;
  double accuracy = 0;
};

class Trainer : public Handle {
 public:
  using Handle::Handle;
  Trainer() = default;
  /// `inputs` has an example of each input's type. The trainer keeps a copy of the function.
  Trainer(const Device& device, Network network, const std::vector<TensorType>& inputs,
          const TrainerOptions& options = {})
      : Handle(create(device, std::move(network), inputs, options)) {}
  Trainer(const Device& device, const Layer& layer, const TensorType& input,
          const TrainerOptions& options = {})
      : Handle(create(
            device, [layer](const Scope& at, Values x) { return layer(at, x[0]); }, {input},
            options)) {}
  Trainer(const Device& device, const Model& model, const TrainerOptions& options = {})
      : Handle(detail::get<bp_trainer>(bp_trainer_create_from_model, device.handle(),
                                       model.handle(), PlainOptions(options).get())) {}

  /// Each takes the inputs and then the target, and gives the loss.
  double step(Arguments batch) const { return run(bp_trainer_step, batch); }
  double backward(Arguments batch) const { return run(bp_trainer_backward, batch); }
  void update() const { check(bp_trainer_update(handle())); }

  /// A step that does not wait for the device.
  void enqueue_step(Arguments batch) const {
    check(bp_trainer_step(handle(), to_c(batch).data(), detail::count_of(batch), nullptr));
  }
  void wait() const { check(bp_trainer_wait(handle())); }

  /// A step, with the time of each of its kernels.
  std::vector<ProfileSpan> profile(Arguments batch) const {
    std::vector<ProfileSpan> spans;
    const auto collect = [](void* user, const bp_profile_span* span) {
      static_cast<std::vector<ProfileSpan>*>(user)->push_back(
          {span->label, span->node, span->start_ns, span->duration_ns});
    };
    check(
        bp_trainer_profile(handle(), to_c(batch).data(), detail::count_of(batch), collect, &spans));
    return spans;
  }

  Evaluation evaluate(Arguments batch) const {
    Evaluation result;
    result.accuracy = run(bp_trainer_evaluate, batch, &result.loss);
    return result;
  }

  Device device() const { return Device(detail::get<bp_device>(bp_trainer_get_device, handle())); }
  std::uint64_t steps() const { return info().steps; }
  double rate() const { return info().rate; }
  double loss_scale() const { return info().loss_scale; }
  void set_rate(double rate) const { check(bp_trainer_set_rate(handle(), rate)); }

  std::vector<WeightInfo> weights() const {
    std::vector<WeightInfo> all;
    for (std::uint32_t i = 0, count = info().weight_count; i < count; ++i) {
      const auto one = detail::get_sized<bp_weight_info>(bp_trainer_get_weight_info, handle(), i);
      all.push_back({one.name, TensorType::from(one.type).shape, one.trainable != 0});
    }
    return all;
  }

  std::vector<float> weight(const std::string& name) const {
    return read(bp_trainer_read_weight, name.c_str());
  }
  void set_weight(const std::string& name, Span<const float> values) const {
    check(bp_trainer_write_weight(handle(), name.c_str(), values.data(), values.size()));
  }
  std::vector<float> gradient(const std::string& name) const {
    return read(bp_trainer_read_gradient, name.c_str());
  }
  void set_gradient(const std::string& name, Span<const float> values) const {
    check(bp_trainer_write_gradient(handle(), name.c_str(), values.data(), values.size()));
  }

  /// The same for all the trainable weights, one after another.
  std::vector<float> flat_weights() const { return read(bp_trainer_read_weight, nullptr); }
  void set_flat_weights(Span<const float> values) const {
    check(bp_trainer_write_weight(handle(), nullptr, values.data(), values.size()));
  }
  std::vector<float> flat_gradients() const { return read(bp_trainer_read_gradient, nullptr); }
  void set_flat_gradients(Span<const float> values) const {
    check(bp_trainer_write_gradient(handle(), nullptr, values.data(), values.size()));
  }

  /// See bp_trainer_get_gradient_buffer.
  Buffer gradient_buffer() const {
    return Buffer(detail::get<bp_buffer>(bp_trainer_get_gradient_buffer, handle()));
  }
  void scale_gradients(double factor) const { check(bp_trainer_scale_gradients(handle(), factor)); }

  void save(const std::string& path, const std::string& note = {}) const {
    check(bp_trainer_save(handle(), path.c_str(), note.c_str()));
  }
  void load(const std::string& path) const { check(bp_trainer_load(handle(), path.c_str())); }

  void export_onnx(const std::string& path) const {
    check(bp_trainer_export(handle(), path.c_str()));
  }
  Model model() const { return Model(detail::get<bp_model>(bp_trainer_get_model, handle())); }

 private:
  /// Points into what it was made from.
  class PlainOptions {
   public:
    explicit PlainOptions(const TrainerOptions& options) {
      for (const std::string& name : options.frozen) frozen_.push_back(name.c_str());
      for (const std::string& name : options.trained) trained_.push_back(name.c_str());
      plain_.size = sizeof plain_;
      plain_.flags = BP_TRAINER_EXACT;
      plain_.precision = options.precision;
      plain_.loss = options.loss;
      plain_.optimizer = options.optimizer.kind;
      plain_.rate = options.optimizer.rate;
      plain_.weight_decay = options.optimizer.weight_decay;
      plain_.momentum = options.optimizer.momentum;
      plain_.beta2 = options.optimizer.beta2;
      plain_.epsilon = options.optimizer.epsilon;
      plain_.seed = options.seed;
      plain_.frozen = frozen_.data();
      plain_.frozen_count = detail::count_of(frozen_);
      plain_.output_name = options.output.c_str();
      plain_.trained = trained_.data();
      plain_.trained_count = detail::count_of(trained_);
      plain_.class_weights = options.class_weights.data();
      plain_.class_weight_count = options.class_weights.size();
      plain_.max_gradient_norm = options.max_gradient_norm;
    }
    const bp_trainer_options* get() const { return &plain_; }

   private:
    std::vector<const char*> frozen_;
    std::vector<const char*> trained_;
    bp_trainer_options plain_{};
  };

  static bp_trainer create(const Device& device, Network network,
                           const std::vector<TensorType>& inputs, const TrainerOptions& options) {
    std::vector<bp_tensor_type> types;
    for (const TensorType& type : inputs) types.push_back(type.to_c());
    auto kept = std::make_unique<Network>(std::move(network));
    const bp_release_callback release = [](void* user) { delete static_cast<Network*>(user); };
    const bp_network plain{sizeof plain, detail::count_of(types),
                           types.data(), detail::trace_network,
                           kept.get(),   release};
    const auto trainer = detail::get<bp_trainer>(bp_trainer_create, device.handle(), &plain,
                                                 PlainOptions(options).get());
    static_cast<void>(kept.release());
    return trainer;
  }

  static std::vector<bp_argument> to_c(Arguments batch) {
    std::vector<bp_argument> plain;
    plain.reserve(batch.size());
    for (const Argument& argument : batch) plain.push_back(argument.to_c());
    return plain;
  }

  template <class Function, class... Results>
  double run(Function function, Arguments batch, Results... results) const {
    return detail::get<double>(function, handle(), to_c(batch).data(), detail::count_of(batch),
                               results...);
  }

  bp_trainer_info info() const {
    return detail::get_sized<bp_trainer_info>(bp_trainer_get_info, handle());
  }

  template <class Function>
  std::vector<float> read(Function function, const char* name) const {
    std::size_t count = 0;
    for (const WeightInfo& weight : weights()) {
      if (name == nullptr ? weight.trainable : weight.name == name) {
        count += static_cast<std::size_t>(product(weight.shape));
      }
    }
    std::vector<float> values(count);
    check(function(handle(), name, values.data(), count));
    return values;
  }
};

/// See bp_trainer_save.
inline std::string checkpoint_note(const std::string& path) {
  return detail::get_text(bp_checkpoint_get_note, path.c_str());
}

}  // namespace backplane
