// Takes the sums of a tensor-core kernel from its registers to memory.
#pragma once

#include "kernels/convolution.hpp"
#include "kernels/prologue.cuh"

namespace backplane::cuda::kernels {

/// All but a gate, for one pack. Without a residual, that is zeros.
template <Accuracy accuracy>
__device__ void apply(const Epilogue& epilogue, Channels& sums, const Channels& residual) {
  const auto merge = [&](auto function) {
#pragma unroll
    for (int i = 0; i < pack_channels; ++i) sums[i] = function(sums[i], residual[i]);
  };
  if (epilogue.merge == Epilogue::add_before) merge([](float a, float b) { return a + b; });
  activate<accuracy>(epilogue.activation, sums);
  if (epilogue.merge == Epilogue::add_after) {
    merge([&](float a, float b) { return fmaf(a, epilogue.factor, b); });
  } else if (epilogue.merge == Epilogue::multiply_after) {
    merge([](float a, float b) { return a * b; });
  }
}

/// Tensor cores give a lane two neighbouring columns of each eight. The kernels order their filters
/// so that, of a block of 32 columns, these become eight neighbouring channels: column 8 j + 2 q +
/// e has filter 8 q + 2 j + e. Lane i thus has the pack i % 4 of each block, and stores whole
/// vectors without passing them through shared memory.
///
/// Few warps run this, so it goes by whole tiles, with no branch or address to work out between the
/// packs. A Tile has `rows` pixels of `blocks` packs, `at(row, block, i)` for a sum, `pixel(row)`,
/// which is negative past the last, `first_filter(block)` and `first(block)` for where a block
/// starts among the filters and in y, and `end` for where its filters end. In a gated tile, the
/// first half of the blocks are the gates.
class GemmOutput {
 public:
  static constexpr int block_columns = 32;
  /// The shared memory, in floats, that a warp needs unless `is_packed`.
  static constexpr int staging_pitch = block_columns + 4, staging_floats = 8 * staging_pitch;

  explicit GemmOutput(const Convolution& conv)
      : y_(conv.y),
        bias_(conv.bias),
        residual_(conv.residual),
        y_pitch_(static_cast<int>(pixel_pitch(conv.y).value())),
        residual_pitch_(conv.residual ? static_cast<int>(pixel_pitch(conv.residual).value()) : 0),
        pixels_(static_cast<int>(conv.y.count() / conv.y.shape[1])),
        channels_(static_cast<int>(conv.y.shape[1])),
        is_packed_(has_aligned_pixels(conv.y) && channels_ % pack_channels == 0),
        epilogue_(conv.epilogue) {}

  bool is_packed() const { return is_packed_; }
  __device__ int pixels() const { return pixels_; }

  /// Draws a pixel's residual into the second-level cache.
  __device__ void prefetch(int pixel, int first_channel, int channels) const {
    if (!residual_ || pixel >= pixels_) return;
    const int size = residual_.element == BP_F32 ? 4 : 2;
    const std::byte* const line = residual_.data + std::int64_t{pixel * residual_pitch_} * size;
    for (int i = first_channel; i < min(first_channel + channels, channels_); i += 128 / size)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(line + i * size));
  }

  /// Sets the sums to their bias.
  template <class Tile>
  __device__ void start(Tile& tile) const {
    if (!bias_) return each_sum<0, Tile::blocks>(tile, [](float) { return 0.0F; });
    bias_.visit<float>([&](auto* items) {
      Stored<decltype(items)> biases[Tile::blocks];
#pragma unroll
      for (int block = 0; block < Tile::blocks; ++block)
        biases[block] = read_whole<Stored<decltype(items)>>(items + own_filter(tile, block));
      each_pack<Tile>([&](int row, int block) {
#pragma unroll
        for (int i = 0; i < pack_channels; ++i)
          tile.at(row, block, i) = static_cast<float>(biases[block][i]);
      });
    });
  }

  /// A whole warp calls it. Only a kernel that has `staging` takes a y that is not packed.
  template <class Tile, class Staging = std::nullptr_t>
  __device__ void finish(Tile& tile, Staging staging = nullptr) const {
    constexpr int half = Tile::blocks / 2;
    const bool is_gated = half > 0 && epilogue_.merge >= Epilogue::first_half_gates;
    if (residual_ && epilogue_.merge == Epilogue::add_before)
      merge(tile, [](float a, float b) { return a + b; });
    activate_each<Accuracy::product>(epilogue_.activation, [&](auto function) {
      each_sum<0, half>(tile, function);
      if (!is_gated) each_sum<half, Tile::blocks>(tile, function);
    });
    if (is_gated) {
      each_pack<Tile>([&](int row, int block) {
#pragma unroll
        for (int i = 0; i < pack_channels && block < half; ++i)
          tile.at(row, block, i) *= tile.at(row, half + block, i);
      });
    } else if (epilogue_.merge != Epilogue::add_before) {
      const bool multiplies = epilogue_.merge == Epilogue::multiply_after;
      merge(tile,
            [&](float a, float b) { return multiplies ? a * b : fmaf(a, epilogue_.factor, b); });
    }

    const int end = min(tile.end, channels_);
    if constexpr (!std::is_null_pointer_v<Staging>) {
      if (!is_packed_) return scatter(tile, end, staging);
    }
    y_.visit<float>([&](auto* items) {
      each_pack<Tile>([&](int row, int block) {
        const int channel = tile.first(block) + own();
        if (tile.pixel(row) < 0 || channel >= end || (is_gated && block >= half)) return;
        write_whole(items + (tile.pixel(row) * y_pitch_ + channel),
                    convert<std::decay_t<decltype(*items)>>(pack_at(tile, row, block)));
      });
    });
  }

 private:
  template <class Pointer>
  using Stored = Pack<std::decay_t<std::remove_pointer_t<Pointer>>, pack_channels>;

  __device__ static int own() { return threadIdx.x % 4 * pack_channels; }
  template <class Tile>
  __device__ static int own_filter(const Tile& tile, int block) {
    return min(tile.first_filter(block) + own(), tile.end - pack_channels);
  }

  template <class Tile, class Visitor>
  __device__ static void each_pack(Visitor visitor) {
#pragma unroll
    for (int i = 0; i < Tile::rows * Tile::blocks; ++i) visitor(i / Tile::blocks, i % Tile::blocks);
  }
  template <int First, int End, class Tile, class Function>
  __device__ static void each_sum(Tile& tile, Function function) {
    each_pack<Tile>([&](int row, int block) {
#pragma unroll
      for (int i = 0; i < pack_channels && block >= First && block < End; ++i)
        tile.at(row, block, i) = function(tile.at(row, block, i));
    });
  }
  template <class Tile>
  __device__ static Channels pack_at(Tile& tile, int row, int block) {
    Channels values;
#pragma unroll
    for (int i = 0; i < pack_channels; ++i) values[i] = tile.at(row, block, i);
    return values;
  }

  template <class Tile, class Function>
  __device__ void merge(Tile& tile, Function function) const {
    residual_.visit<float>([&](auto* items) {
      each_pack<Tile>([&](int row, int block) {
        const auto others = read_whole<Stored<decltype(items)>>(
            items + (max(tile.pixel(row), 0) * residual_pitch_ + own_filter(tile, block)));
#pragma unroll
        for (int i = 0; i < pack_channels; ++i)
          tile.at(row, block, i) = function(tile.at(row, block, i), static_cast<float>(others[i]));
      });
    });
  }

  /// For float32 rows that start anywhere, such as logits. Eight neighbouring pixels of a block at
  /// a time pass through shared memory, so that a warp stores neighbouring elements.
  template <class Tile>
  __device__ void scatter(Tile& tile, int end, float* staging) const {
    const int lane = threadIdx.x % warp_threads;
    each_pack<Tile>([&](int row, int block) {
      __syncwarp();
      write_whole(staging + lane / 4 * staging_pitch + own(), pack_at(tile, row, block));
      __syncwarp();
      const int first = __shfl_sync(all_lanes, tile.pixel(row), 0),
                channel = tile.first(block) + lane;
      const int count = first < 0 || channel >= end ? 0 : pixels_ - first;
      float* const column = y_.as<float>() + (first * y_pitch_ + channel);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float value = staging[i * staging_pitch + lane];
        if (i < count) column[i * y_pitch_] = value;
      }
    });
  }

  Elements y_, bias_, residual_;
  int y_pitch_, residual_pitch_, pixels_, channels_;
  bool is_packed_;
  Epilogue epilogue_;
};

}  // namespace backplane::cuda::kernels
