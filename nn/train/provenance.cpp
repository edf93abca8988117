#include "train/provenance.hpp"

#include <algorithm>
#include <vector>

#include "onnx/fields.hpp"
#include "onnx/schema.hpp"
#include "onnx/writer.hpp"

namespace backplane::train {
namespace {

namespace proto = nn::proto;

using proto::all_bytes;
using Texts = std::vector<std::string_view>;

constexpr std::string_view role_key = "backplane.role";
constexpr std::string_view parameter_role = "parameter";

std::string_view metadata(std::string_view message, std::uint32_t number, std::string_view key) {
  for (const std::string_view entry : all_bytes(message, number)) {
    if (proto::find_bytes(entry, proto::entry::key) != key) continue;
    return proto::find_bytes(entry, proto::entry::value);
  }
  return {};
}

Texts words_of(std::string_view text, std::string_view separators) {
  Texts words;
  while (!text.empty()) {
    const std::size_t length = std::min(text.find_first_of(separators), text.size());
    if (length > 0) words.push_back(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
  }
  return words;
}

}  // namespace

std::string declare_parameter(const std::string& name, const Shape& shape) {
  std::string entry;
  proto::append(entry, proto::entry::key, role_key);
  proto::append(entry, proto::entry::value, parameter_role);
  std::string info = nn::write_port({name, BP_F32, shape, {}});
  proto::append(info, proto::value_info::metadata_props, entry);
  return info;
}

Provenance::Provenance(std::string_view graph) {
  read_signature(metadata(graph, proto::graph::metadata_props,
                          "pkg.torch.export.ExportedProgram.graph_signature"));
  for (const auto info : all_bytes(graph, proto::graph::value_info)) {
    read_declaration(info);
    read_folding(info);
  }
  for (const auto node : all_bytes(graph, proto::graph::node)) read_module_path(node);
}

// Its lines read like: p_head_weight: PARAMETER target='head.weight'
void Provenance::read_signature(std::string_view text) {
  for (const std::string_view line : words_of(text, "\n")) {
    const Texts words = words_of(line, ": ='");
    if (words.size() < 4 || words[2] != "target") continue;
    const std::string target(words[3]);
    if (words[1] == "PARAMETER") {
      parameters_.emplace(words[0], target);
      origins_[target] = {Origin::parameter, target};
    } else if (words[1] == "BUFFER" || words[1] == "CONSTANT_TENSOR") {
      origins_[target] = {Origin::constant, {}};
    }
  }
}

void Provenance::read_declaration(std::string_view value_info) {
  if (metadata(value_info, proto::value_info::metadata_props, role_key) != parameter_role) return;
  origins_[std::string(proto::find_bytes(value_info, proto::value_info::name))] = {
      Origin::parameter, {}};
}

// The sources read like: ['head.weight', 'val_3']
void Provenance::read_folding(std::string_view value_info) {
  const std::string_view sources = metadata(value_info, proto::value_info::metadata_props,
                                            "pkg.onnxscript.optimizer.folded_from");
  if (sources.empty() || parameters_.empty()) return;
  Origin origin{Origin::constant, {}};
  for (const std::string_view source : words_of(sources, "[]', ")) {
    if (of(source).kind == Origin::parameter) origin = {Origin::folded, std::string(source)};
  }
  origins_.emplace(proto::find_bytes(value_info, proto::value_info::name), origin);
}

// The older exporter says only which module a node is in. What /body/body.0/conv/Conv reads as
// onnx::Conv_7 was body.0.conv.weight.
void Provenance::read_module_path(std::string_view node) {
  const Texts parts = words_of(proto::find_bytes(node, proto::node::name), "/");
  std::string module;
  for (std::size_t i = 0; i + 1 < parts.size(); ++i) {
    const std::string part = concat(parts[i], '.');
    if (!parts[i + 1].starts_with(part)) module += part;
  }
  const Texts inputs = all_bytes(node, proto::node::input);
  for (std::size_t i = 0; i < inputs.size() && !module.empty(); ++i) {
    if (!inputs[i].starts_with("onnx::")) continue;
    const bool is_bias = i == 2 || inputs[i].starts_with("onnx::Add");
    origins_.emplace(inputs[i], Origin{Origin::unknown, module + (is_bias ? "bias" : "weight")});
  }
}

Origin Provenance::of(std::string_view initializer) const {
  const auto found = origins_.find(initializer);
  return found != origins_.end() ? found->second : Origin{};
}

// A node's call reads like: call_function[target=linear](args = (%x, %p_head_weight), kwargs = {})
std::string Provenance::parameter_read(std::string_view node, std::string_view initializer) const {
  const std::string own = of(initializer).parameter_name;
  if (own.empty()) return {};
  std::vector<std::string> alike;
  for (const std::string_view word :
       words_of(metadata(node, proto::node::metadata_props, "pkg.torch.onnx.fx_node"), "%,()[] ")) {
    const auto found = parameters_.find(word);
    if (found == parameters_.end()) continue;
    if (found->second == own) return found->second;
    if (found->second.ends_with("bias") == own.ends_with("bias")) alike.push_back(found->second);
  }
  return alike.size() == 1 ? alike[0] : "";
}

}  // namespace backplane::train
