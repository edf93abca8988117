// The plugin's own kernels, as candidates.
#include "gemm/gemm.hpp"

namespace backplane::cuda {
namespace {

using kernels::Convolution;

/// A matrix as images, or filters, of one pixel.
Layout as_pixels(const Layout& matrix, std::size_t row_axis) {
  const std::int64_t pitch = matrix.strides[row_axis];
  return {matrix.element,
          {matrix.shape[row_axis], matrix.shape[3 - row_axis], 1, 1},
          {pitch, matrix.strides[3 - row_axis], pitch, pitch}};
}

/// Without addresses.
std::optional<Convolution> as_conv(const Gemm& gemm) {
  Convolution conv{gemm.window,     gemm.groups, {gemm.a},      {gemm.b},      {},
                   {gemm.residual}, {gemm.y},    gemm.prologue, gemm.epilogue, gemm.b_is_constant};
  if (gemm.op == BP_OP_CONV) return conv;
  if (gemm.op != BP_OP_MATMUL || gemm.y.shape[0] != 1) return std::nullopt;
  conv.window = Window::tiling();
  conv.x = {as_pixels(gemm.a, 1)};
  conv.w = {as_pixels(gemm.b, 2)};
  conv.y = {as_pixels(gemm.y, 1)};
  if (gemm.residual) conv.residual = {as_pixels(gemm.residual, 1)};
  return conv;
}

bool suits_tiles(const Convolution& conv, const Layout& layout) {
  return layout.element == conv.x.element && layout.shape[1] % 8 == 0 && has_aligned_pixels(layout);
}

template <class AnyTiling>
Candidate candidate(const std::string& name, const AnyTiling& tiling, const Convolution& conv,
                    void (*kernel)(const Stream&, const AnyTiling&, const Convolution&)) {
  return [=] {
    const Launch launch = [=](const LaunchContext& context, Span<const Tensor> t) {
      Convolution bound = conv;
      bound.x.data = t[Gemm::of_a].data;
      bound.w.data = t[Gemm::of_b].data;
      bound.bias = t[Gemm::of_bias];
      bound.residual.data = t[Gemm::of_residual].data;
      bound.prologue.centre.data = t[Gemm::of_centre].data;
      bound.prologue.scale.data = t[Gemm::of_scale].data;
      bound.prologue.shift.data = t[Gemm::of_shift].data;
      bound.y.data = t[Gemm::of_y].data;
      kernel(context, tiling, bound);
    };
    return Kernel{name, 0, launch, tiling.nanoseconds};
  };
}

}  // namespace

Candidates tiled_candidates(const Gemm& gemm, const Capabilities& gpu) {
  const std::optional<Convolution> conv = as_conv(gemm);
  if (!conv || conv->groups != 1 || conv->prologue || !is_half(conv->x.element) ||
      conv->x.rank() != 4 || conv->y.shape[1] != conv->w.shape[0] || !suits_tiles(*conv, conv->x) ||
      !suits_tiles(*conv, conv->w)) {
    return {};
  }
  for (const Layout& pixels : {conv->y, conv->residual}) {
    if (pixels && !(suits_tiles(*conv, pixels) && pixel_pitch(pixels))) return {};
  }
  const std::int64_t filters = conv->y.shape[1];
  Candidates found;
  for (const auto& tiling : kernels::tilings(gpu, conv->y.count() / filters, filters, gemm.k())) {
    found.push_back(candidate(
        concat("tiled ", tiling.rows, 'x', tiling.columns, '/', tiling.groups, '/', tiling.splits),
        tiling, *conv, kernels::tiled_conv));
  }
  return found;
}

Candidates wgmma_candidates(const Gemm& gemm, const Capabilities& gpu) {
  const std::optional<Convolution> conv = as_conv(gemm);
  if (!conv || !(is_half(gemm.a.element) || gemm.allows_tf32)) return {};
  Candidates found;
  for (const auto& tiling : kernels::warpgroup_tilings(gpu, *conv)) {
    found.push_back(candidate(concat("wgmma ", tiling.rows, 'x', tiling.columns,
                                     tiling.ping_pong ? " ping-pong" : " cooperative"),
                              tiling, *conv, kernels::wgmma_conv));
  }
  return found;
}

Candidates halo_candidates(const Gemm& gemm, const Capabilities& gpu) {
  const std::optional<Convolution> conv = as_conv(gemm);
  if (!conv || (conv->groups == 1 && product(conv->window.size) == 1)) return {};
  const std::optional<kernels::HaloTiling> tiling = kernels::halo_tiling(gpu, *conv);
  if (!tiling) return {};
  return {candidate(concat("halo ", tiling->images, 'x', tiling->height, 'x', tiling->width, '/',
                           8 * tiling->packs),
                    *tiling, *conv, kernels::halo_conv)};
}

Candidates float32_candidates(const Gemm& gemm, const Capabilities& gpu) {
  const std::optional<Convolution> conv = as_conv(gemm);
  if (!conv || gemm.as_matmul()) return {};
  const std::optional<kernels::Float32Tiling> tiling = kernels::float32_tiling(gpu, *conv);
  if (!tiling) return {};
  return {candidate(concat("float32 ", tiling->rows, 'x', tiling->columns), *tiling, *conv,
                    kernels::float32_conv)};
}

Candidates direct_candidates(const Gemm& gemm) {
  if (!gemm.is_basic()) return {};
  const Launch launch = [gemm](const LaunchContext& context, Span<const Tensor> t) {
    const auto [x, w, y] = gemm.roles();
    if (gemm.op == BP_OP_MATMUL) return kernels::direct_matmul(context, t[x], t[w], t[y]);
    kernels::direct_conv(context, gemm.op, gemm.window, gemm.groups, t[x], t[w], t[y]);
  };
  return {[launch] { return Kernel{"direct", 0, launch}; }};
}

}  // namespace backplane::cuda
