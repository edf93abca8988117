#pragma once

#include <backplane/kit/plan/weight_cache.hpp>
#include <cmath>

#include "lower/lower.hpp"
#include "runtime/memory.hpp"

namespace backplane::vulkan {

class Device;

/// Stays on the host until a plan says in which form it wants it, so that a weight that is only
/// used packed takes the GPU's memory once.
class Constant final : public kit::Constant {
 public:
  Constant(const TensorType& type, const void* data);

 private:
  friend class Packer;

  struct Form : Place {
    std::unique_ptr<Block> block;
  };

  float magnitude_ = INFINITY;
  // The rest is under the packer's lock.
  std::vector<std::byte> on_host_;
  std::shared_ptr<Form> plain_;
  kit::WeightCache<std::string, Form> packed_;
};

/// Brings constants to the GPU, once for all plans and queues. Any thread may use it.
class Packer final : public Target {
 public:
  Packer(Device& device, const Capabilities& capabilities)
      : Target(capabilities), device_(device) {}

  /// The constant as it was given.
  std::shared_ptr<Place> plain(kit::Constant& constant) override;
  /// What the conversion makes of it. `form` tells that from other things that are made of it.
  std::shared_ptr<Place> packed(kit::Constant& source, const std::string& form, std::uint64_t bytes,
                                const Dispatch& conversion) override;
  float magnitude(const kit::Constant& constant) const override {
    return static_cast<const Constant&>(constant).magnitude_;
  }

 private:
  std::shared_ptr<Constant::Form> allocate(Memory::Use use, std::uint64_t bytes);
  std::shared_ptr<Constant::Form> upload(const Constant& constant, Memory::Use use);

  Device& device_;
  std::mutex mutex_;
};

}  // namespace backplane::vulkan
