#include "train/device_state.hpp"

namespace backplane::train {

DeviceState::DeviceState(Device opened)
    : device(std::move(opened)),
      is_cpu(std::string_view(device.info().family) == "cpu"),
      queue(device.create_queue()),
      control(zeros(sizeof(Control))),
      metrics(zeros(sizeof(Metrics))) {}

Buffer DeviceState::zeros(std::uint64_t bytes) const {
  Buffer buffer = device.allocate(bytes);
  queue.write(buffer, std::vector<std::byte>(bytes));
  return buffer;
}

DeviceState DeviceState::copy_to(Device other) const {
  DeviceState copy(std::move(other));
  const auto copied = [&](const Buffer& source) {
    Buffer target = copy.device.allocate(source.size());
    copy.queue.write(target, queue.read<std::byte>(source));
    return target;
  };
  for (const WeightBuffers& weight : weights) {
    WeightBuffers& buffers = copy.weights.emplace_back();
    buffers.value = copied(weight.value);
    for (const Buffer& state : weight.state) buffers.state.push_back(copied(state));
    buffers.gradient_offset = weight.gradient_offset;
  }
  copy.gradient_bytes = gradient_bytes;
  if (gradients) copy.gradients = copied(gradients);
  return copy;
}

}  // namespace backplane::train
