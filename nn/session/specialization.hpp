#pragma once

#include "session/executable.hpp"
#include "session/request.hpp"

namespace backplane::nn {

/// Brings a request's inputs to the host as they are asked for, each once.
class HostInputs {
 public:
  HostInputs(const Request& request, Lane& lane) : request_(request), lane_(lane) {}

  const Request& request() const { return request_; }
  const Tensor& read(std::size_t input);

 private:
  const Request& request_;
  Lane& lane_;
  std::map<std::size_t, Tensor> tensors_;
};

/// The network prepared for one kind of request.
struct Specialization {
  /// Lowers, simplifies and compiles the lane's network.
  Specialization(HostInputs& inputs, Lane& lane);

  bool serves(HostInputs& inputs) const;

  std::vector<TensorType> input_types;
  std::vector<std::size_t> outputs;
  /// The inputs whose values decided a shape, by position.
  std::map<std::size_t, Tensor> deciding_inputs;
  Executable executable;
};

}  // namespace backplane::nn
