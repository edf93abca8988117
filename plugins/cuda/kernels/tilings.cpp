// How our convolutions may share out their work, and how long each way should take. The constants
// are fitted to timings on an H100 and an H200.
#include <algorithm>

#include "kernels/convolution.hpp"
#include "kernels/tensor_map.hpp"
#include "kernels/wgmma_int8.hpp"

namespace backplane::cuda::kernels {
namespace {

constexpr double launch_nanoseconds = 2000;

template <class AnyTiling>
std::vector<AnyTiling> quickest_first(std::vector<AnyTiling> all) {
  std::ranges::stable_sort(all, {}, &AnyTiling::nanoseconds);
  return all;
}

double memory_nanoseconds(const Capabilities& gpu, const Convolution& conv) {
  const auto bytes = static_cast<double>(conv.x.bytes() + conv.w.bytes() + conv.y.bytes() +
                                         (conv.residual ? conv.residual.bytes() : 0));
  return bytes / gpu.gigabytes_per_second * (2 * bytes < gpu.l2_bytes ? 0.7 : 1.15);
}

/// Of a persistent kernel with two consumers, from the cycles that each tile takes.
double pipeline_cycles(const Capabilities& gpu, std::int64_t tiles, bool ping_pong,
                       double multiplying, double storing) {
  const auto rounds = static_cast<double>(divide_up(tiles, gpu.multiprocessors));
  const double both = multiplying + storing;
  return ping_pong ? both + (rounds - 1) * std::max(multiplying, both / 2) : rounds * both;
}

bool has_even_packs(const Layout& images) {
  return has_aligned_pixels(images) && images.shape[1] % 8 == 0 && pixel_pitch(images);
}

/// All that a Convolution promises, but of y.
bool has_whole_vectors(const Convolution& conv) {
  return conv.x.element == conv.w.element && compute_element(conv.y.element) == BP_F32 &&
         has_aligned_pixels(conv.x) && conv.w.is_dense(channels_last(conv.w.rank())) &&
         conv.x.shape[1] * conv.x.element_size() % vector_bytes == 0 && conv.w.shape[0] % 8 == 0 &&
         (!conv.residual || has_even_packs(conv.residual));
}

}  // namespace

std::vector<Tiling> tilings(const Capabilities& gpu, std::int64_t rows, std::int64_t columns,
                            std::int64_t k) {
  const std::int64_t tiles = divide_up(k, tile_k);
  std::vector<Tiling> found;
  if (!gpu.has_async_mma() || columns > 32 * 65535) return found;
  for (Tiling tiling : {Tiling{64, 64, 1}, Tiling{64, 64, 2}, Tiling{32, 64, 1}, Tiling{32, 64, 2},
                        Tiling{32, 32, 1}, Tiling{32, 32, 4}}) {
    // Some GPUs have clusters, but too little shared memory for both stages and an inbox.
    const bool has_room = tiling.groups == 1 || gpu.shared_bytes >= 112 << 10;
    const int max_splits = has_room ? std::min(gpu.max_cluster_size, 8) : 1;
    for (; tiling.splits <= max_splits && tiling.splits * tiling.groups <= tiles;
         tiling.splits *= 2) {
      found.push_back(tiling);
    }
  }
  const auto cost = [&](const Tiling& tiling) {
    const std::int64_t blocks =
        divide_up(rows, tiling.rows) * divide_up(columns, tiling.columns) * tiling.splits;
    // Clusters leave some multiprocessors over.
    const std::int64_t crowd =
        divide_up(blocks, gpu.multiprocessors * (tiling.splits > 1 ? 7 : 8) / 8);
    const std::int64_t rounds = divide_up(tiles, tiling.splits * tiling.groups);
    const int lines = tiling.rows + tiling.columns;
    const std::int64_t latency = rounds * (130 + 2 * lines);
    const std::int64_t traffic = crowd * rounds * tiling.groups * 2 * lines;
    return std::max(latency, traffic) + crowd * tiling.rows * tiling.columns / 10 +
           (tiling.splits > 1 ? 700 : 0) + 30 * tiling.groups;
  };
  for (Tiling& tiling : found)
    tiling.nanoseconds = launch_nanoseconds + 1.25 * static_cast<double>(cost(tiling));
  return quickest_first(found);
}

std::vector<WarpgroupTiling> warpgroup_tilings(const Capabilities& gpu, const Convolution& conv) {
  const bool has_float32_rows = conv.y.element == BP_F32 && conv.y.is_contiguous_along(1) &&
                                pixel_pitch(conv.y) && !conv.epilogue.is_gated();
  if (!gpu.has_wgmma || conv.groups != 1 || !has_whole_vectors(conv) ||
      !(has_even_packs(conv.y) || has_float32_rows)) {
    return {};
  }
  const Window window = in_fewest_axes(conv.x, conv.window).second;
  const bool is_matrix = window.size.empty(), is_gated = conv.epilogue.is_gated();
  if ((!is_matrix && !has_im2col_map(window)) ||
      (conv.prologue && !(is_matrix && is_half(conv.x.element)))) {
    return {};
  }
  const std::int64_t rows = conv.y.count() / conv.y.shape[1];
  const std::int64_t pixel_bytes = conv.x.shape[1] * conv.x.element_size();
  const auto steps = static_cast<double>(product(window.size) * divide_up(pixel_bytes, 128));
  // TMA is slow over pixels that do not fill its lines, and slower if they straddle sectors.
  const double cycles_per_row = pixel_bytes >= 128 ? 0 : pixel_bytes % 32 == 0 ? 7 : 11;
  std::vector<WarpgroupTiling> found;
  for (const auto& [height, width] :
       {std::pair(64, 256), {128, 128}, {64, 192}, {64, 128}, {128, 64}, {64, 64}}) {
    for (const bool ping_pong : {true, false}) {
      const int tile_rows = ping_pong ? height : 2 * height;
      const std::int64_t tiles =
          divide_up(rows, tile_rows) * divide_up(conv.y.shape[1] * (is_gated ? 2 : 1), width);
      // In cycles. A step waits for the tensor cores, or for its lines from the second-level cache.
      const double step = std::max({tile_rows * width / 25.0, 2.8 * (tile_rows + width),
                                    cycles_per_row * tile_rows}) +
                          (conv.prologue ? 20.0 * height : 0);
      const double cycles =
          pipeline_cycles(gpu, tiles, ping_pong, steps * step, 300 + height * width / 8.0);
      const double busy = 1000 * cycles / gpu.megahertz, memory = memory_nanoseconds(gpu, conv);
      found.push_back(
          {height, width, ping_pong,
           1.5 * launch_nanoseconds + std::max(busy, memory) + 0.1 * std::min(busy, memory)});
    }
  }
  return quickest_first(found);
}

std::vector<WarpgroupTiling> int8_tilings(const Capabilities& gpu, const PackedFilters& form,
                                          const Layout& y) {
  std::vector<WarpgroupTiling> found;
  for (const auto& [height, width] : {std::pair(64, 256), {128, 128}, {64, 128}, {128, 64}}) {
    for (const bool ping_pong : {true, false}) {
      const int tile_rows = ping_pong ? height : 2 * height, lines = 128 / form.line();
      const std::int64_t tiles =
          divide_up(y.count() / form.filters, tile_rows) * divide_up(form.filters, width);
      // The last is for the one thread that asks for every box.
      const double step = std::max(
          {tile_rows * width / 25.0, 2.8 * (tile_rows * lines + width), 400.0 * (lines + 1)});
      const double cycles =
          pipeline_cycles(gpu, tiles, ping_pong, step * static_cast<double>(form.row_bytes()) / 128,
                          300 + height * width / 5.0);
      found.push_back({height, width, ping_pong, 1000 * cycles / gpu.megahertz});
    }
  }
  return quickest_first(found);
}

std::optional<HaloTiling> halo_tiling(const Capabilities& gpu, const Convolution& conv) {
  if (!gpu.has_async_mma() || !is_half(conv.x.element) || conv.x.rank() != 4 ||
      conv.epilogue.is_gated() || !has_whole_vectors(conv) || !has_even_packs(conv.y)) {
    return std::nullopt;
  }
  const std::int64_t channels = conv.w.shape[1], filters = conv.w.shape[0] / conv.groups;
  const bool merges = conv.groups > 1 && !conv.prologue && channels == filters &&
                      (channels == 4 || channels == 8 || channels == 16);
  if (!merges && (channels % 8 != 0 || filters % 8 != 0)) return std::nullopt;
  const std::int64_t merged = merges ? HaloTiling::filters / channels : 1;
  const std::int64_t all_packs = channels * merged / 8, taps = product(conv.window.size);
  const std::int64_t slices =
      divide_up(conv.groups, merged) * divide_up(filters * merged, HaloTiling::filters);
  const Shape& y = conv.y.shape;
  const auto even_share = [](std::int64_t all, std::int64_t most) {
    return divide_up(all, divide_up(all, most));
  };
  const auto halo = [&](std::size_t axis, std::int64_t extent) {
    return (extent - 1) * conv.window.strides[axis] +
           (conv.window.size[axis] - 1) * conv.window.dilations[axis] + 1;
  };

  std::optional<HaloTiling> best;
  for (const std::int64_t widest : {8, 16, 32, 64, 128, 256}) {
    const std::int64_t width = even_share(y[3], widest);
    const std::int64_t height = even_share(y[2], HaloTiling::max_pixels / width);
    const std::int64_t images = even_share(y[0], HaloTiling::max_pixels / (width * height));
    if (std::max(halo(0, height), halo(1, width)) > gpu.shared_bytes) continue;
    const std::int64_t pixels = images * halo(0, height) * halo(1, width);
    const std::int64_t blocks =
        divide_up(y[0], images) * divide_up(y[2], height) * divide_up(y[3], width) * slices;
    for (std::int64_t packs = std::min<std::int64_t>(all_packs, 4); packs > 0; --packs) {
      const std::int64_t units = taps * packs, chunks = divide_up(all_packs, packs);
      const std::int64_t bytes =
          16 * (HaloTiling::filters * ((units + 1) | 1) + units / 4 + 1 + pixels * (packs | 1));
      const std::int64_t resident = std::min<std::int64_t>(gpu.shared_bytes / (bytes + 1024), 4);
      if (resident == 0) continue;
      // In cycles. A block's work overlaps with the waits of the others beside it.
      const std::int64_t work =
          chunks * (90 * units + (pixels * packs + HaloTiling::filters * units) / 3) + 600;
      const std::int64_t waits = 1500 * (chunks + 1),
                         crowd = divide_up(blocks, gpu.multiprocessors);
      const double busy = 1000.0 *
                          static_cast<double>(crowd * work + divide_up(crowd, resident) * waits) /
                          gpu.megahertz;
      const double time =
          launch_nanoseconds + std::max(busy, memory_nanoseconds(gpu, conv)) + 0.01 * busy;
      if (best && best->nanoseconds <= time) continue;
      const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
      best = {narrow(images),          narrow(height),         narrow(width),
              narrow(halo(0, height)), narrow(halo(1, width)), narrow(packs),
              narrow(merged),          narrow(bytes),          time};
    }
  }
  return best;
}

std::optional<Float32Tiling> float32_tiling(const Capabilities& gpu, const Convolution& conv) {
  const std::int64_t filters = conv.w.shape[0] / conv.groups;
  if (!gpu.has_async_mma() || conv.x.element != BP_F32 || conv.x.rank() != 4 || conv.prologue ||
      conv.epilogue.is_gated() || !has_whole_vectors(conv) || !has_even_packs(conv.y) ||
      conv.w.shape[1] % 4 != 0 || filters % 8 != 0 || conv.y.element != BP_F32 ||
      (conv.residual && conv.residual.element != BP_F32)) {
    return std::nullopt;
  }
  const int columns = round_up(filters, 32) % 64 == 0 || filters > 256 ? 64 : 32,
            rows = 8192 / columns;
  const std::int64_t blocks =
      divide_up(conv.y.count() / conv.y.shape[1], rows) * conv.groups * divide_up(filters, columns);
  // In cycles. A lone block does not keep its multiprocessor busy.
  const double crowd = std::max(static_cast<double>(divide_up(blocks, gpu.multiprocessors)), 1.3);
  const std::int64_t k = conv.w.count() / conv.w.shape[0];
  const double cycles =
      crowd * static_cast<double>(k * (gpu.compute_capability > 80 ? 112 : 200) + 1500);
  return Float32Tiling{
      rows, columns,
      launch_nanoseconds + std::max(1000 * cycles / gpu.megahertz, memory_nanoseconds(gpu, conv))};
}

}  // namespace backplane::cuda::kernels
