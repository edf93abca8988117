#pragma once

#include <list>
#include <memory>
#include <optional>
#include <set>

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
  float loss_scale() const { return options_.scales_loss ? progress_.loss_scale : 1; }
  void set_rate(double rate);

  const Device& device() const { return state_.device; }

  /// Each gives the loss. A pass with a fault throws, and changes nothing.
  double step(Span<const bp_argument> batch);
  double backward(Span<const bp_argument> batch);
  std::vector<ProfileSpan> profile(Span<const bp_argument> batch);
  /// Leaves a fault to be thrown by `wait`, or by the next of the other calls that runs or saves.
  void enqueue_step(Span<const bp_argument> batch);
  void update();
  Metrics evaluate(Span<const bp_argument> batch);
  void wait();

  enum class Part { weight, gradient };
  /// A null name means all the trainable weights.
  void read(Part part, const char* name, Span<float> values) const;
  void write(Part part, const char* name, Span<const float> values);

  /// The gradients' buffer, which the host may change from now on.
  const Buffer& share_gradients();
  void scale_gradients(double factor);

  void save(const std::string& path, const std::string& note);
  void load(const std::string& path);
  std::string to_onnx();
  nn::CustomOperators custom_operators() const { return network_->custom_operators(); }

 private:
  struct Prepared {
    StepKind kind;
    std::vector<TensorType> batch;
    Step step;
  };
  /// A tensor on the device, with its name in a checkpoint.
  struct Stored {
    std::string name;
    TensorType type;
    bp_binding place;
  };

  Batch checked(Span<const bp_argument> arguments) const;
  /// Prepares the plans on the best device that takes them all, and moves there.
  void prepare(std::initializer_list<StepKind> kinds, const std::vector<TensorType>& batch);
  Step& plan(StepKind kind, const std::vector<TensorType>& batch);
  bool move_to_next_device();
  void write_control(float gradient_factor = 1) const;
  /// The plan for the batch, ready to run.
  const Step& bound(StepKind kind, const Batch& batch);
  /// Runs a backward pass, and then perhaps the update. `spans` may be null.
  double learn(const Batch& batch, bool updates, std::vector<ProfileSpan>* spans = nullptr);
  /// Lowers the loss scale for as long as that may cure an overflow.
  Metrics run_backward(const Step& step, std::vector<ProfileSpan>* spans);
  void require_gradients() const;
  void require_fit_gradients();
  void apply_gradients(std::vector<ProfileSpan>* spans);
  /// Waits for the guarded steps, and takes back the counts of those that the device skipped.
  void settle();
  void report_skipped_steps();

  std::vector<Stored> select(Part part, const char* name, std::size_t count) const;
  std::vector<Stored> checkpoint_contents() const;
  void fill_in_changed_roles(Checkpoint& checkpoint) const;
  nn::Tensor download_finite(const Stored& stored) const;

  std::unique_ptr<Definition> network_;
  StepOptions options_;
  Progress progress_;
  DeviceState state_;
  Queue first_queue_;  ///< Once the trainer has moved: for batches on the device that it was given.
  std::vector<Buffer> staging_;  ///< One for each tensor of a batch.
  std::list<Prepared> plans_;    ///< The most recently used first.
  bool has_gradients_ = false;
  bool shares_gradients_ = false;  ///< If so, only the device can tell whether they are fit.
  std::set<std::string> unfit_gradients_;  ///< Those that the host wrote, and no update may use.
  bool has_guarded_steps_ = false;         ///< If so, the device's counters are the true ones.
  std::uint64_t skipped_ = 0;              ///< Enqueued steps, since the last report.
  std::optional<Error> skip_cause_;
};

}  // namespace backplane::train
