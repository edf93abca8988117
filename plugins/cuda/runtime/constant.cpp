#include "runtime/constant.hpp"

#include <bit>
#include <cstring>

namespace backplane::cuda {
namespace {

/// Without their sign, floats sort as their bits do.
float largest_magnitude(const std::byte* data, std::size_t count) {
  constexpr std::int32_t infinity = 0x7F800000;
  constexpr std::size_t lanes = 16;
  std::int32_t largest[lanes] = {};
  const auto take = [&](std::size_t first, std::size_t many) {
    std::int32_t bits[lanes] = {};
    std::memcpy(bits, data + first * sizeof(float), many * sizeof(float));
    for (std::size_t i = 0; i < lanes; ++i) largest[i] = std::max(largest[i], bits[i] & INT32_MAX);
  };
  std::size_t first = 0;
  for (; first + lanes <= count; first += lanes) take(first, lanes);
  take(first, count - first);
  return std::bit_cast<float>(std::min(*std::max_element(largest, largest + lanes), infinity));
}

}  // namespace

Constant::Constant(const TensorType& type, const void* data)
    : bytes_(type.bytes()), on_host_(std::make_unique_for_overwrite<std::byte[]>(bytes_)) {
  std::memcpy(on_host_.get(), data, bytes_);
  is_zero_ = std::all_of(on_host_.get(), on_host_.get() + bytes_,
                         [](std::byte bits) { return bits == std::byte{}; });
  if (type.element == BP_F32)
    magnitude_ = largest_magnitude(on_host_.get(), bytes_ / sizeof(float));
}

Memory::Block Packer::upload(const Constant& constant, Memory::Use use) {
  Memory::Block block = memory_.allocate(use, constant.bytes_);
  check(cudaMemcpyAsync(block.address(), constant.on_host_.get(), constant.bytes_,
                        cudaMemcpyHostToDevice, stream_.get()),
        "uploading a constant");
  synchronize(stream_.get());
  return block;
}

std::byte* Packer::plain(Constant& constant) {
  const std::lock_guard lock(mutex_);
  if (constant.on_host_) {
    constant.on_device_ = upload(constant, Memory::Use::constants);
    constant.on_host_.reset();
  }
  return constant.on_device_.address();
}

std::byte* Packer::zeros() {
  const std::lock_guard lock(mutex_);
  if (zeros_.address() == nullptr) {
    Memory::Block block = memory_.allocate(Memory::Use::constants, zero_bytes);
    check(cudaMemsetAsync(block.address(), 0, zero_bytes, stream_.get()), "clearing memory");
    synchronize(stream_.get());
    zeros_ = std::move(block);
  }
  return zeros_.address();
}

std::byte* Packer::packed(Span<Constant* const> sources, std::string name, std::uint64_t bytes,
                          const Recipe& recipe) {
  const std::lock_guard lock(mutex_);
  for (Constant* source : sources) {
    if (source->serial_ == 0) source->serial_ = ++serials_;
    name += concat(" #", source->serial_);
  }
  const auto pack = [&] {
    Memory::Block target = memory_.allocate(Memory::Use::constants, bytes);
    std::vector<Memory::Block> uploads;
    std::vector<std::byte*> addresses;
    for (const Constant* source : sources) {
      if (source->on_host_) uploads.push_back(upload(*source, Memory::Use::scratch));
      addresses.push_back((source->on_host_ ? uploads.back() : source->on_device_).address());
    }
    try {
      recipe({stream_.get(), gpu_}, addresses, target.address());
    } catch (...) {
      static_cast<void>(cudaStreamSynchronize(stream_.get()));
      throw;
    }
    synchronize(stream_.get());
    return std::make_shared<Memory::Block>(std::move(target));
  };
  return sources[0]->packed_.get(name, true, pack)->address();
}

}  // namespace backplane::cuda
