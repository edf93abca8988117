#pragma once

#include "ir/network.hpp"
#include "onnx/source.hpp"

namespace backplane::nn {

/// An ONNX file, with its initializers left unread.
struct SplitModel {
  std::string model_fields;
  SplitMessage graph;
};

/// Throws BP_BAD_FILE for what is not ONNX.
SplitModel split_model(const Source& source);

/// These throw as bp_model_load and bp_model_parse describe.
Network load_network(const std::string& path, CustomOperators custom = {});
Network parse_network(std::string_view bytes, CustomOperators custom = {});

}  // namespace backplane::nn
