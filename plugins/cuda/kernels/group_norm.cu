// The statistics of group and instance norms: of parts of each channel first, and then of groups.
#include "kernels/row_teams.cuh"

namespace backplane::cuda::kernels {
namespace {

/// For channels that come last. A block takes some packs of channels on a strip of pixels.
struct ChannelStrips {
  static constexpr int in_flight = 8;

  int images, channels, pixels;
  int packs, lines;  ///< A block's threads, along the channels and along the pixels.
  int strip, parts;
  Divisor chunks, strips;

  ChannelStrips(const Capabilities& gpu, const Layout& x)
      : images(static_cast<int>(x.shape[0])),
        channels(static_cast<int>(x.shape[1])),
        pixels(static_cast<int>(x.shape[2])) {
    const std::int64_t all_packs = divide_up(channels, pack_size);
    packs = static_cast<int>(std::min<std::int64_t>(power_of_two(all_packs), 8));
    lines = block_threads / packs;
    chunks = divide_up(all_packs, packs);
    const std::int64_t wanted =
        divide_up(3 * gpu.multiprocessors, std::int64_t{images} * chunks.value);
    // A thread's own sums stay short, for their digits' sake.
    const std::int64_t turns =
        std::min<std::int64_t>(divide_up(pixels, wanted * lines * in_flight), 16);
    strip = static_cast<int>(turns * lines * in_flight);
    parts = static_cast<int>(divide_up(pixels, strip));
    strips = parts;
  }

  std::int64_t statistics_bytes() const {
    return std::int64_t{images} * channels * parts * static_cast<std::int64_t>(sizeof(Summary));
  }
  Grid grid() const { return {dim3(images * parts * chunks.value), dim3(packs, lines)}; }
};

/// Sums the distances from the strip's first pixel, which lies near the mean, and their squares.
__global__ void __launch_bounds__(block_threads)
    channel_strips_kernel(const __grid_constant__ ChannelStrips job, Heads x, Summary* summaries) {
  using Values = Pack<float, pack_size>;
  int image = blockIdx.x;
  const int first_channel = job.chunks.peel(image) * job.packs * pack_size;
  const int part = job.strips.peel(image), first = part * job.strip;
  const int count = min(job.strip, job.pixels - first);
  const int start =
      x.row(image, 0, first) +
      min(first_channel + static_cast<int>(threadIdx.x) * pack_size, job.channels - pack_size);
  grid_dependency_sync();

  Values pivots, sums{}, squares{};
  x.elements.visit<float>([&](auto* items) {
    using Stored = Pack<std::decay_t<decltype(*items)>, pack_size>;
    constexpr int in_flight = ChannelStrips::in_flight * 2 / sizeof *items;
    pivots = convert<float>(read_whole<Stored>(items + start));
#pragma unroll 1
    for (int line = threadIdx.y; line < count; line += in_flight * job.lines) {
      Stored loaded[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int pixel = line + i * job.lines;
        loaded[i] = read_whole<Stored>(items + start + (pixel < count ? pixel : 0) * x.strides[2]);
      }
#pragma unroll
      for (int i = 0; i < in_flight * pack_size; ++i) {
        const int own = i % pack_size;
        const float offset = static_cast<float>(loaded[i / pack_size][own]) - pivots[own];
        sums[own] += offset;
        squares[own] += offset * offset;
      }
    }
  });

  // By warp, for each of the block's channels.
  __shared__ float2 shares[block_threads / warp_threads][8 * pack_size];
  __shared__ float shared_pivots[8 * pack_size];
  const int thread = threadIdx.y * job.packs + threadIdx.x;
  for (int distance = job.packs; distance < warp_threads; distance *= 2) {
#pragma unroll
    for (int i = 0; i < pack_size; ++i) {
      sums[i] += __shfl_xor_sync(all_lanes, sums[i], distance);
      squares[i] += __shfl_xor_sync(all_lanes, squares[i], distance);
    }
  }
#pragma unroll
  for (int i = 0; i < pack_size && thread % warp_threads < job.packs; ++i) {
    shares[thread / warp_threads][threadIdx.x * pack_size + i] = {sums[i], squares[i]};
    if (threadIdx.y == 0) shared_pivots[threadIdx.x * pack_size + i] = pivots[i];
  }
  __syncthreads();
  if (thread >= job.packs * pack_size || first_channel + thread >= job.channels) return;
  float sum = 0, square = 0;
#pragma unroll
  for (const auto& warp : shares) {
    sum += warp[thread].x;
    square += warp[thread].y;
  }
  const float offset = sum / count;
  summaries[(image * job.channels + first_channel + thread) * job.parts + part] = {
      shared_pivots[thread] + offset, larger(square - sum * offset, 0.0F),
      static_cast<float>(count)};
}

__global__ void __launch_bounds__(1024) channel_rows_kernel(const __grid_constant__ RowJob job) {
  RowTeam team(job);
  grid_dependency_sync();
  team.load(0);
  team.summarize(team.moments(true));
}

/// A block takes a group of `channels` of one image.
__global__ void __launch_bounds__(1024)
    group_statistics_kernel(const Summary* summaries, Divisor groups, int channels, int parts,
                            float epsilon, Heads scale, float* centres, float* factors) {
  int image = blockIdx.x;
  const int group = groups.peel(image), first = blockIdx.x * channels;
  grid_dependency_sync();
  const Summary all = merge_moments(
      [&](auto visitor) {
        for (int i = threadIdx.x; i < channels * parts; i += blockDim.x)
          visitor(summaries[first * parts + i]);
      },
      [](float value) { return sum_across(value); });
  const float factor = rsqrtf(all.spread / all.count + epsilon);
  for (int i = threadIdx.x; i < channels; i += blockDim.x) {
    const int at = scale.row(image, group * channels + i, 0);
    centres[first + i] = all.centre;
    factors[first + i] = scale.elements ? factor * scale.elements.load<float>(at) : factor;
  }
}

}  // namespace

std::int64_t group_statistics_workspace_bytes(const Capabilities& gpu, const Layout& x) {
  return std::max(RowTeams(gpu, x).statistics_bytes(), ChannelStrips(gpu, x).statistics_bytes());
}

void group_statistics(const Stream& stream, std::int64_t groups, double epsilon, const Tensor& x,
                      const Tensor& scale, const Tensor& centres, const Tensor& factors,
                      void* workspace) {
  auto* const summaries = static_cast<Summary*>(workspace);
  int parts = 0;
  if (const ChannelStrips strips(stream.gpu, x);
      x.is_aligned() && has_aligned_pixels(x) && x.shape[1] % pack_size == 0) {
    parts = strips.parts;
    launch(stream, strips.grid(), channel_strips_kernel, strips, Heads(x), summaries);
  } else {
    const RowJob job(stream.gpu, x, x, workspace);
    parts = job.parts;
    launch(stream, job.grid(), channel_rows_kernel, job);
  }
  const auto channels = static_cast<int>(x.shape[1] / groups);
  const std::int64_t threads = std::clamp<std::int64_t>(
      power_of_two(channels * std::int64_t{parts} / 4), warp_threads, 1024);
  launch(stream, {dim3(x.shape[0] * groups), dim3(threads)}, group_statistics_kernel,
         static_cast<const Summary*>(summaries), Divisor(groups), channels, parts,
         static_cast<float>(epsilon), Heads(scale), reinterpret_cast<float*>(centres.data),
         reinterpret_cast<float*>(factors.data));
}

}  // namespace backplane::cuda::kernels
