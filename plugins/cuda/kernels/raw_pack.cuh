// Eight neighbouring floats of any width, as memory has them. Unlike Elements::load_pack, a load
// does not wait for its bytes, so that many can be on their way at once.
#pragma once

#include "kernels/elements.cuh"

namespace backplane::cuda::kernels {

class RawPack {
 public:
  static constexpr int size = 8;
  using Values = Pack<float, size>;

  __device__ void load(const Elements& from, int at) {
    const bool is_wide = from.element == BP_F32;
    const auto* const words =
        reinterpret_cast<const uint4*>(from.data + Integer{at} * (is_wide ? 4 : 2));
    words_[0] = words[0];
    if (is_wide) words_[1] = words[1];
  }

  __device__ Values values(const Elements& from) const {
    if (from.element == BP_F32) return as<float>();
    return from.element == BP_F16 ? as<__half>() : as<__nv_bfloat16>();
  }

 private:
  template <class Stored>
  __device__ Values as() const {
    Pack<Stored, size> stored;
    memcpy(static_cast<void*>(&stored), words_, sizeof stored);
    return convert<float>(stored);
  }

  uint4 words_[2];
};

}  // namespace backplane::cuda::kernels
