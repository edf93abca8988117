// What an ONNX file says about itself. `model` stands for the fields of a ModelProto, and `graph`
// for those of its GraphProto.
#pragma once

#include <backplane/nn/model.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace backplane::nn {

/// Of several entries with one key the last counts.
std::map<std::string, std::string> metadata_of(std::string_view model);

/// The same fields with this entry, or without any of that key.
std::string with_metadata(std::string_view model, std::string_view key,
                          std::optional<std::string_view> value);

std::string property_of(std::string_view model, std::string_view graph, bp_model_property property);

/// By domain. The standard one is "ai.onnx".
std::map<std::string, std::int64_t> opsets_of(std::string_view model);

}  // namespace backplane::nn
