#pragma once

#include <backplane/kit/backend.hpp>
#include <backplane/kit/plan/weight_cache.hpp>
#include <functional>
#include <mutex>

#include "kernels/kernels.hpp"
#include "runtime/memory.hpp"

namespace backplane::cuda {

/// Waits in host memory until a plan says in which form it wants it. A float32 weight that is only
/// used packed in float16 thus never takes the GPU's memory in float32.
class Constant final : public kit::Constant {
 public:
  Constant(const TensorType& type, const void* data);

  std::size_t bytes() const { return bytes_; }
  /// The largest absolute value of a float32 constant. Infinity for a NaN or another type.
  float magnitude() const { return magnitude_; }
  bool is_zero() const { return is_zero_; }

 private:
  friend class Packer;

  std::size_t bytes_;
  float magnitude_ = INFINITY;
  bool is_zero_;
  // The rest is the packer's, under its lock.
  std::uint64_t serial_ = 0;
  std::unique_ptr<std::byte[]> on_host_;
  Memory::Block on_device_;
  kit::WeightCache<std::string, Memory::Block> packed_;
};

/// Brings constants to the GPU, once for all plans and queues. Any thread may use it.
class Packer {
 public:
  Packer(Memory& memory, const Capabilities& gpu) : memory_(memory), gpu_(gpu) {}

  /// The constant as it was given.
  std::byte* plain(Constant& constant);

  static constexpr std::uint64_t zero_bytes = 32 << 10;
  /// They last as long as the device.
  std::byte* zeros();

  using Recipe =
      std::function<void(const Stream& stream, Span<std::byte* const> sources, std::byte* target)>;
  /// What the recipe makes of the sources. It lasts as long as the first of them, and `name` tells
  /// it from other things that are made of them.
  std::byte* packed(Span<Constant* const> sources, std::string name, std::uint64_t bytes,
                    const Recipe& recipe);

 private:
  Memory::Block upload(const Constant& constant, Memory::Use use);

  Memory& memory_;
  Capabilities gpu_;
  std::mutex mutex_;
  OwnedStream stream_ = make_stream();
  std::uint64_t serials_ = 0;
  Memory::Block zeros_;
};

}  // namespace backplane::cuda
