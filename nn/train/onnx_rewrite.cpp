#include "train/onnx_rewrite.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "onnx/fields.hpp"
#include "onnx/reader.hpp"
#include "onnx/schema.hpp"
#include "onnx/writer.hpp"

namespace backplane::train {
namespace {

namespace proto = nn::proto;

using proto::append;
using proto::fields_of;
using proto::RawField;

bool is_uniform_vector(const nn::Tensor& tensor) {
  const std::size_t one = bp_element_size(tensor.element());
  return tensor.count() > 1 && std::ranges::max(tensor.shape()) == tensor.count() &&
         std::memcmp(tensor.data(), tensor.data() + one, tensor.bytes() - one) == 0;
}

class Rewriter {
 public:
  explicit Rewriter(const nn::Network& network)
      : result_(network), provenance_(network.graph_fields) {
    for (const nn::Weight& weight : network.weights) {
      if (weight.is_initializer && is_float(weight.tensor.element())) {
        floats_[weight.name] = weight.tensor;
        origins_[weight.name] = provenance_.of(weight.name);
      }
    }
    for (const Port& output : network.outputs) outputs_.insert(output.name);

    result_.graph_fields.clear();
    for (const RawField& field : fields_of(network.graph_fields)) {
      if (field.tag != proto::graph::node) {
        result_.graph_fields += field.whole;
      } else if (!became_initializer(field.payload)) {
        append(result_.graph_fields, field.tag, rewritten(field.payload));
      }
    }
  }

  /// Only its weights and its fields are up to date.
  const nn::Network& result() const { return result_; }
  Origins origins() const { return {origins_, provenance_.has_parameters()}; }

 private:
  void add_initializer(const std::string& name, const nn::Tensor& tensor, Origin origin) {
    result_.weights.push_back({name, BP_NONE, tensor, true});
    floats_[name] = tensor;
    origins_[name] = std::move(origin);
  }

  bool became_initializer(std::string_view node) {
    if (proto::find_bytes(node, proto::node::op_type) != "Identity") return false;
    const auto source = floats_.find(proto::find_bytes(node, proto::node::input));
    const std::string name(proto::find_bytes(node, proto::node::output));
    if (source == floats_.end() || outputs_.contains(name)) return false;
    const bool is_constant = origins_[source->first].kind == Origin::constant;
    add_initializer(name, source->second, provenance_.of(is_constant ? source->first : name));
    return true;
  }

  std::string unused_name(const std::string& name) {
    std::string free = name;
    while (floats_.contains(free)) free = concat(name, '#', ++copies_[name] + 1);
    return free;
  }

  std::string own_input(std::string_view node, const std::string& name, bool is_statistic) {
    const auto source = floats_.find(name);
    if (source == floats_.end()) return name;
    const Origin origin = origins_[name];
    // No exporter has merged a new head's weights.
    if (origin.kind == Origin::parameter && origin.parameter_name.empty()) return name;
    const std::string parameter = is_statistic ? "" : provenance_.parameter_read(node, name);
    if (!parameter.empty()) {
      const auto [own, is_new] = parameters_.try_emplace({name, parameter}, name);
      if (is_new && (parameter != origin.parameter_name || !taken_.insert(name).second)) {
        own->second = unused_name(origin.kind == Origin::parameter ? parameter : name);
        add_initializer(own->second, source->second, {origin.kind, parameter});
      }
      return own->second;
    }
    // A constant that equals a parameter of one element must not learn along with it.
    const bool is_number = origin.kind == Origin::parameter && source->second.count() == 1;
    if (!is_number &&
        (!(is_statistic || is_uniform_vector(source->second)) || taken_.insert(name).second)) {
      return name;
    }
    std::string copy = unused_name(name);
    add_initializer(copy, source->second, {});
    return copy;
  }

  std::string rewritten(std::string_view node) {
    const bool is_dropout = proto::find_bytes(node, proto::node::op_type) == "Dropout";
    const bool is_norm = proto::find_bytes(node, proto::node::op_type) == "BatchNormalization";
    std::string result;
    int inputs = 0;
    int outputs = 0;
    for (const RawField& field : fields_of(node)) {
      if (field.tag == proto::node::input) {
        const int position = inputs++;
        if (is_dropout && position == 2) continue;
        append(result, field.tag,
               own_input(node, std::string(field.payload), is_norm && position >= 3));
        continue;
      }
      const bool is_for_training =
          (field.tag == proto::node::output && outputs++ > 0) ||
          (field.tag == proto::node::attribute &&
           proto::find_bytes(field.payload, proto::attribute::name) == "training_mode");
      if (!(is_norm && is_for_training)) result += field.whole;
    }
    return result;
  }

  nn::Network result_;
  Provenance provenance_;
  std::map<std::string, nn::Tensor, std::less<>> floats_;
  std::map<std::string, Origin> origins_;
  /// The initializer that stands for an original one where it is read as a certain parameter.
  std::map<std::pair<std::string, std::string>, std::string> parameters_;
  std::set<std::string> taken_;  ///< Those that a reader has for itself.
  std::map<std::string, int> copies_;
  std::set<std::string> outputs_;
};

}  // namespace

TrainableNetwork rewrite_for_training(const nn::Network& network) {
  const Rewriter rewriter(network);
  if (rewriter.result().graph_fields == network.graph_fields) return {network, rewriter.origins()};
  return {nn::parse_network(nn::write_network(rewriter.result()), network.custom),
          rewriter.origins()};
}

}  // namespace backplane::train
