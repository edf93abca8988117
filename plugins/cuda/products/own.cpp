// The plugin's own kernels, as candidates.
#include "products/product.hpp"

namespace backplane::cuda {
namespace {

/// A matrix as images, or filters, of one pixel.
Layout as_pixels(const Layout& matrix, std::size_t row_axis) {
  const std::int64_t pitch = matrix.strides[row_axis];
  return {matrix.element,
          {matrix.shape[row_axis], matrix.shape[3 - row_axis], 1, 1},
          {pitch, matrix.strides[3 - row_axis], pitch, pitch}};
}

std::optional<Product> as_conv(Product product) {
  if (product.op == BP_OP_CONV) return product;
  if (product.op != BP_OP_MATMUL || product.y.shape[0] != 1) return std::nullopt;
  product.op = BP_OP_CONV;
  product.a = as_pixels(product.a, 1);
  product.b = as_pixels(product.b, 2);
  product.y = as_pixels(product.y, 1);
  product.window = Window::tiling();
  return product;
}

bool suits_tiles(const Layout& layout) {
  return is_half(layout.element) && layout.rank() == 4 && layout.shape[1] % 8 == 0 &&
         layout.strides[1] == 1 && layout.strides[0] % 8 == 0;
}

}  // namespace

Candidates tiled_candidates(const Product& product, const Capabilities& gpu) {
  const std::optional<Product> conv = as_conv(product);
  if (!conv || conv->groups != 1 || !suits_tiles(conv->a) || !suits_tiles(conv->b) ||
      !suits_tiles(conv->y)) {
    return {};
  }
  const std::int64_t filters = conv->y.shape[1];
  Candidates found;
  for (const auto& tiling :
       kernels::tilings(gpu, conv->y.count() / filters, filters, conv->depth())) {
    found.emplace_back([tiling, p = *conv] {
      const kernels::TiledConv options{tiling, p.window, p.activation, p.b_is_constant};
      return Kernel{concat("tiled ", tiling.rows, 'x', tiling.columns, '/', tiling.groups, '/',
                           tiling.splits),
                    0, [options, p](const Lane& lane, Span<const Tensor> t) {
                      kernels::tiled_conv(lane, options, {p.a, t[Product::of_a].data},
                                          {p.b, t[Product::of_b].data}, t[Product::of_bias],
                                          t[Product::of_residual], {p.y, t[Product::of_y].data});
                    }};
    });
  }
  return found;
}

Candidates direct_candidates(const Product& product) {
  if (product.has_epilogue()) return {};
  const Launch launch = [product](const Lane& lane, Span<const Tensor> t) {
    const auto [x, w, y] = product.roles();
    if (product.op == BP_OP_MATMUL) return kernels::direct_matmul(lane, t[x], t[w], t[y]);
    kernels::direct_conv(lane, product.op, product.window, product.groups, t[x], t[w], t[y]);
  };
  return {[launch] { return Kernel{"direct", 0, launch}; }};
}

}  // namespace backplane::cuda
