#pragma once

#include <protozero/pbf_writer.hpp>

#include "ir/network.hpp"

namespace backplane::nn {

/// Fills in a TensorProto.
void write_tensor(protozero::pbf_writer& message, const Tensor& tensor,
                  const std::string& name = {}, Packing packing = {});

/// The ValueInfoProto of a tensor, with no type if its element is 0.
std::string write_port(const Port& port);

/// The ONNX file that the network was read from, with the present tensors of its initializers
/// inside. Copy a network, replace the tensors of its weights, and write the copy.
std::string write_network(const Network& network);

}  // namespace backplane::nn
