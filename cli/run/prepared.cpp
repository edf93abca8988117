#include "prepared.hpp"

namespace backplane::cli {

bp_binding Prepared::allocate(std::size_t bytes) {
  return buffers_.emplace_back(device_.allocate(std::max<std::size_t>(bytes, 1)));
}

void Prepared::add_input(const void* data, std::size_t bytes) {
  queue_.write(inputs_.emplace_back(allocate(bytes)), data, bytes);
}

void Prepared::add_output(const TensorType& type) {
  outputs_.push_back(allocate(type.bytes()));
  output_types_.push_back(type);
}

std::vector<HostTensor> Prepared::results() const {
  std::vector<HostTensor> tensors(output_types_.begin(), output_types_.end());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    queue_.read(outputs_[i], tensors[i].bytes.data(), tensors[i].bytes.size());
  }
  return tensors;
}

}  // namespace backplane::cli
