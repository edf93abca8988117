#pragma once

#include <backplane/train/trainer.hpp>

#include "train/idx.hpp"

namespace backplane::cli {

/// A trainer, and the form in which its network takes pictures.
class Classifier {
 public:
  /// The built-in network, which standardizes the pixels by the training set's statistics.
  Classifier(const Device& device, const Dataset& data, const TrainerOptions& options);
  Classifier(const Device& device, const Model& model, const Dataset& data,
             const TrainerOptions& options);

  const Trainer& trainer() const { return trainer_; }
  /// The only batch size that the model takes, or 0 if it takes any.
  std::size_t fixed_batch() const { return fixed_batch_; }

  /// The chosen pictures, scaled to 0..1, and their labels. Valid until the next call.
  std::vector<Argument> batch(const LabelledImages& images, Span<const std::size_t> chosen);

 private:
  Trainer trainer_;
  Shape shape_;  ///< Of a batch; axis 0 varies.
  std::size_t fixed_batch_ = 0;
  std::vector<float> pixels_;
  std::vector<std::int64_t> labels_;
};

}  // namespace backplane::cli
