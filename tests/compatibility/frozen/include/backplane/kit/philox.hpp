#pragma once

#include <cstdint>

#if defined(__CUDACC__)
#define BP_KIT_HOST_DEVICE __host__ __device__
#else
#define BP_KIT_HOST_DEVICE
#endif

namespace backplane::kit {

struct RandomBlock {
  float values[4];
};

/// Elements 4 * block to 4 * block + 3 of BP_OP_RANDOM.
BP_KIT_HOST_DEVICE inline RandomBlock random_block(std::uint64_t seed, std::uint64_t counter,
                                                   std::uint32_t stream, std::uint32_t block) {
  std::uint32_t words[4] = {block, stream, static_cast<std::uint32_t>(counter),
                            static_cast<std::uint32_t>(counter >> 32)};
  auto key_low = static_cast<std::uint32_t>(seed);
  auto key_high = static_cast<std::uint32_t>(seed >> 32);
  // Unrolled, the rounds let a loop over blocks be vectorized.
#if !defined(__CUDACC__)
#pragma GCC unroll 10
#endif
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53U} * words[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57U} * words[2];
    words[0] = static_cast<std::uint32_t>(second >> 32) ^ words[1] ^ key_low;
    words[1] = static_cast<std::uint32_t>(second);
    words[2] = static_cast<std::uint32_t>(first >> 32) ^ words[3] ^ key_high;
    words[3] = static_cast<std::uint32_t>(first);
    key_low += 0x9E3779B9U;
    key_high += 0xBB67AE85U;
  }
  const auto unit = [](std::uint32_t word) {
    return static_cast<float>(static_cast<std::int32_t>(word >> 8)) * 0x1p-24F;
  };
  return {{unit(words[0]), unit(words[1]), unit(words[2]), unit(words[3])}};
}

}  // namespace backplane::kit
