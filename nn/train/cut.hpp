// Cuts a model short at one of its tensors.
#pragma once

#include "ir/network.hpp"

namespace backplane::train {

/// A model that ends at a tensor, with only the nodes, weights and inputs that lead there.
class Trunk {
 public:
  /// An empty name means the input of the last layer before the first output.
  Trunk(const nn::Network& network, std::string_view tensor);

  const std::string& end() const { return end_; }
  /// Those of all its tensors.
  const std::vector<std::string>& names() const { return names_; }

  /// The tensor at the end, with -1 for an extent that follows the inputs' free ones.
  Port end_port() const;

  /// The model whose graph also has these fields, which name its outputs.
  nn::Network completed(std::string_view graph_fields) const;

 private:
  nn::Network file_;  ///< Only its weights and its fields are up to date.
  std::string end_;
  std::vector<std::string> names_;
};

/// See bp_model_cut.
nn::Network cut(const nn::Network& network, std::string_view tensor);

}  // namespace backplane::train
