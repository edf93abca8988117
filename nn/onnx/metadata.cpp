#include "onnx/metadata.hpp"

#include <backplane/host/boundary.hpp>

#include "onnx/fields.hpp"
#include "onnx/schema.hpp"

namespace backplane::nn {

std::map<std::string, std::string> metadata_of(std::string_view model) {
  std::map<std::string, std::string> entries;
  for (const std::string_view entry : proto::all_bytes(model, proto::model::metadata_props)) {
    entries[std::string(proto::find_bytes(entry, proto::entry::key))] =
        proto::find_bytes(entry, proto::entry::value);
  }
  return entries;
}

std::string with_metadata(std::string_view model, std::string_view key,
                          std::optional<std::string_view> value) {
  std::string result;
  for (const proto::RawField& field : proto::fields_of(model)) {
    const bool is_replaced = field.tag == proto::model::metadata_props &&
                             proto::find_bytes(field.payload, proto::entry::key) == key;
    if (!is_replaced) result += field.whole;
  }
  if (!value) return result;
  std::string entry;
  proto::append(entry, proto::entry::key, key);
  proto::append(entry, proto::entry::value, *value);
  proto::append(result, proto::model::metadata_props, entry);
  return result;
}

std::string property_of(std::string_view model, std::string_view graph,
                        bp_model_property property) {
  const auto text = [](std::string_view message, std::uint32_t number) {
    return std::string(proto::find_bytes(message, number));
  };
  switch (property) {
    case BP_MODEL_PRODUCER: return text(model, proto::model::producer_name);
    case BP_MODEL_PRODUCER_VERSION: return text(model, proto::model::producer_version);
    case BP_MODEL_DOMAIN: return text(model, proto::model::domain);
    case BP_MODEL_VERSION: return concat(proto::find_integer(model, proto::model::model_version));
    case BP_MODEL_DESCRIPTION: return text(model, proto::model::doc_string);
    case BP_MODEL_GRAPH_NAME: return text(graph, proto::graph::name);
    case BP_MODEL_GRAPH_DESCRIPTION: return text(graph, proto::graph::doc_string);
    default: core::refuse_unknown(property, "property of a model");
  }
}

std::map<std::string, std::int64_t> opsets_of(std::string_view model) {
  std::map<std::string, std::int64_t> opsets;
  for (const std::string_view import : proto::all_bytes(model, proto::model::opset_import)) {
    const std::string_view domain = proto::find_bytes(import, proto::opset::domain);
    opsets[std::string(domain.empty() ? "ai.onnx" : domain)] =
        proto::find_integer(import, proto::opset::version);
  }
  return opsets;
}

}  // namespace backplane::nn
