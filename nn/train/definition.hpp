#pragma once

#include "train/pass.hpp"

namespace backplane::train {

enum class Mode { training, inference };

/// One of the host's lists of names, in which * stands for any text. One that starts with ! takes
/// back what earlier ones matched.
class NamePatterns {
 public:
  explicit NamePatterns(std::vector<std::string> patterns);

  /// Whether a pattern matches the weight's name or alias; with `exactly`, one without a *.
  bool match(const Weight& weight, bool exactly = false) const;
  /// Throws for a pattern that matches none of these.
  void require_among(const std::vector<Weight>& weights) const;

 private:
  std::vector<std::string> patterns_;
};

/// What the host says about the weights. `frozen` comes first.
struct WeightChoices {
  NamePatterns frozen;
  NamePatterns trained;
};

/// What a trainer trains: a function of the host's, or an ONNX model.
class Definition {
 public:
  virtual ~Definition() = default;

  /// One for each input; empty for one that has no name.
  const std::vector<std::string>& input_names() const { return input_names_; }
  const std::vector<Weight>& weights() const { return weights_; }
  /// Whether the network itself computes in float16, whatever the trainer's precision.
  bool has_float16() const { return has_float16_; }
  /// The index of the weight. Throws if there is none.
  std::size_t find(std::string_view name) const;

  virtual nn::Tensor initial_value(std::size_t weight, std::uint64_t seed) const = 0;
  virtual Forward trace(Span<const TensorType> inputs, Mode mode) = 0;
  /// An ONNX file for inference, given one tensor for each weight.
  virtual std::string to_onnx(const std::vector<nn::Tensor>& values) = 0;
  /// Those that reading that file takes.
  virtual nn::CustomOperators custom_operators() const { return {}; }

 protected:
  std::vector<std::string> input_names_;
  std::vector<Weight> weights_;
  bool has_float16_ = false;
};

}  // namespace backplane::train
