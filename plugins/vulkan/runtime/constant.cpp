#include "runtime/constant.hpp"

#include "runtime/device.hpp"
#include "runtime/recording.hpp"

namespace backplane::vulkan {

Constant::Constant(const TensorType& type, const void* data)
    : on_host_(static_cast<const std::byte*>(data),
               static_cast<const std::byte*>(data) + type.bytes()) {
  if (type.element != BP_F32) return;
  // Without their sign, floats sort as their bits do, with NaN last.
  std::int32_t largest = 0;
  for (std::size_t offset = 0; offset < on_host_.size(); offset += sizeof(float)) {
    std::int32_t bits = 0;
    std::memcpy(&bits, &on_host_[offset], sizeof bits);
    largest = std::max(largest, bits & INT32_MAX);
  }
  magnitude_ = std::bit_cast<float>(std::min(largest, std::bit_cast<std::int32_t>(INFINITY)));
}

std::shared_ptr<Constant::Form> Packer::allocate(Memory::Use use, std::uint64_t bytes) {
  auto form = std::make_shared<Constant::Form>();
  form->block = device_.memory.allocate(use, bytes);
  form->address = form->block->start().address;
  return form;
}

std::shared_ptr<Constant::Form> Packer::upload(const Constant& constant, Memory::Use use) {
  std::shared_ptr<Constant::Form> form = allocate(use, constant.on_host_.size());
  device_.timeline.wait(device_.transfer.upload(form->block->start(), constant.on_host_.data(),
                                                constant.on_host_.size(), 0));
  return form;
}

std::shared_ptr<Place> Packer::plain(kit::Constant& constant) {
  auto& own = static_cast<Constant&>(constant);
  const std::lock_guard lock(mutex_);
  if (!own.plain_) {
    own.plain_ = upload(own, Memory::Use::constants);
    own.on_host_ = std::vector<std::byte>();
  }
  return own.plain_;
}

std::shared_ptr<Place> Packer::packed(kit::Constant& source, const std::string& form,
                                      std::uint64_t bytes, const Dispatch& conversion) {
  auto& own = static_cast<Constant&>(source);
  const std::lock_guard lock(mutex_);
  return own.packed_.get(form, true, [&] {
    std::shared_ptr<Constant::Form> to = allocate(Memory::Use::constants, bytes);
    const std::shared_ptr<Constant::Form> from =
        own.plain_ ? own.plain_ : upload(own, Memory::Use::scratch);
    Recording recording(device_.context, device_.memory, device_.pipelines, {&conversion, 1}, {0});
    Recording::Addresses addresses{from->address};
    addresses.back() = to->address;
    recording.bind(0, addresses);
    device_.timeline.wait(recording.run(device_.timeline));
    return to;
  });
}

}  // namespace backplane::vulkan
