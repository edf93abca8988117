#pragma once

#include <array>
#include <backplane/train/trainer.hpp>

#include "run/host_tensor.hpp"
#include "train/dataset.hpp"

namespace backplane::cli {

/// The input to which pictures are scaled for the built-in network.
Port built_in_input();
/// Throws unless the model has exactly one.
Port input_of(const Model& model);

/// A trainer, and the form in which its network takes samples.
class Classifier {
 public:
  /// The built-in network, which standardizes the pixels by the training set's statistics.
  Classifier(const Device& device, const Dataset& data, const TrainerOptions& options);
  Classifier(const Device& device, const Model& model, const Dataset& data,
             const TrainerOptions& options);

  const Trainer& trainer() const { return trainer_; }
  /// The only batch size that the model takes, or 0 if it takes any.
  std::size_t fixed_batch() const { return fixed_batch_; }

  /// The chosen samples and their labels, valid until the next call. Bytes for an input of floats
  /// are scaled to 0..1, and standardized if they are colours.
  std::vector<Argument> batch(const Samples& samples, Span<const std::size_t> chosen);

 private:
  Classifier(const TensorType& input, const Dataset& data);
  void fill_in(std::size_t position, const Samples& samples, std::size_t index);

  Trainer trainer_;
  HostTensor inputs_;  ///< Axis 0 varies.
  std::size_t fixed_batch_;
  std::size_t colour_stride_;
  /// What each byte becomes, for each of the three colours.
  std::array<std::array<float, 256>, 3> levels_{};
  std::vector<std::int64_t> labels_;
};

}  // namespace backplane::cli
