#include "train/transfer.hpp"

#include <backplane/train/layers.hpp>

#include "run/labels.hpp"

namespace backplane::cli {

bool has_classes_of(const Model& model, const Dataset& data) {
  if (data.classes == 0) return true;
  const std::vector<std::string> labels = labels_in(model);
  if (!labels.empty() && !data.names.empty()) return labels == data.names;
  const std::optional<Shape> scores = model.outputs()[0].shape;
  if (!scores || scores->size() < 2) return false;
  const Ints extents = Ints(*scores).subspan(1);
  return std::ranges::min(extents) > 0 && product(extents) == data.classes;
}

Model with_classes_of(const Model& model, const Dataset& data, const std::string& tensor) {
  const Layer head = [&](const Scope& at, Value x) {
    // A transformer's features are [batch, tokens, width].
    const Value pooled =
        x.shape().size() == 3 ? layers::flatten(mean(x, {1})) : layers::global_average_pool(x);
    // From zeros, the first steps go into learning, and not into undoing random weights.
    const Value weight =
        at.weight("weight", {data.classes, pooled.shape()[1]}, BP_INIT_CONSTANT, 0);
    return matmul(pooled, weight, false, true) +
           at.weight("bias", {data.classes}, BP_INIT_CONSTANT, 0);
  };
  return replace_head(model, head, tensor);
}

}  // namespace backplane::cli
