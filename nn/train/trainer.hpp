#pragma once

#include <list>
#include <memory>

#include "train/batch.hpp"
#include "train/checkpoint.hpp"
#include "train/step.hpp"

namespace backplane::train {

/// See <backplane/train/trainer.h>. The caller keeps calls from overlapping.
class Trainer {
 public:
  Trainer(Device device, std::unique_ptr<Definition> network, const bp_trainer_options& options);

  const std::vector<Weight>& weights() const { return network_->weights(); }
  const Progress& progress() const { return progress_; }
  std::uint64_t trainable_elements() const;
  void set_rate(double rate);

  /// These queue the work. `metrics` waits for it, and has an accuracy only after `evaluate`.
  void step(Span<const bp_argument> batch);
  void backward(Span<const bp_argument> batch);
  void update();
  void evaluate(Span<const bp_argument> batch);
  Metrics metrics() const;
  /// The latest pass's. Throws if it is not finite.
  double finite_loss() const;
  std::vector<ProfileSpan> profile(Span<const bp_argument> batch);
  void wait() const { state_.queue.wait(); }

  enum class Part { weight, gradient };
  /// A null name means all the trainable weights.
  void read(Part part, const char* name, Span<float> values) const;
  void write(Part part, const char* name, Span<const float> values);

  void save(const std::string& path, const std::string& note) const;
  void load(const std::string& path);
  std::string to_onnx();

 private:
  struct Prepared {
    Work work;
    std::vector<TensorType> batch;
    Step step;
  };
  /// A tensor on the device, with its name in a checkpoint.
  struct Stored {
    std::string name;
    TensorType type;
    bp_binding place;
  };

  Buffer zeros(const TensorType& type) const;
  void allocate_gradients();
  Step& prepared(Work work, const std::vector<TensorType>& batch);
  void write_control() const;
  /// The plan for the batch, ready to run.
  const Step& bound(Work work, Span<const bp_argument> arguments);
  void count_step();

  std::vector<Stored> select(Part part, const char* name, std::size_t count) const;
  std::vector<Stored> checkpoint_contents() const;
  nn::Tensor download_finite(const Stored& stored) const;

  std::unique_ptr<Definition> network_;
  Recipe recipe_;
  Progress progress_;
  DeviceState state_;
  std::vector<Buffer> staging_;  ///< One for each tensor of a batch.
  std::list<Prepared> plans_;    ///< The most recently used first.
  bool has_gradients_ = false;
};

}  // namespace backplane::train
