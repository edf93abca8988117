// Conversions to and from quantized tensors, and products of 8-bit ones.
#include "kernels/quantized.hpp"

#include "kernels/tensor_map.hpp"
#include "kernels/wgmma_int8.hpp"
#include "lower/gemm.hpp"

namespace backplane::cuda {
namespace {

using kernels::QuantizedEpilogue;

/// Absent for a number, which is left in `number` instead.
View coefficient(Lowering& lowering, std::uint32_t tensor, Number& number) {
  number = lowering.number(tensor).value_or(Number{});
  return lowering.number(tensor) ? View{} : lowering.known(tensor);
}

/// Whether the node converts between floats and bytes, by one scale and zero point that are there.
bool is_per_tensor(const Lowering& lowering, NodeView node, bp_op op) {
  const auto is_scalar = [&](std::size_t i) {
    return node.input_type(i).count() == 1 && lowering.is_ready(node.inputs()[i]);
  };
  return node.op() == op && is_scalar(1) && is_scalar(2) &&
         bp_element_size(node.input_type(2).element) == 1 &&
         node.input_type(0).shape == node.output_type().shape;
}

/// The nodes after a quantized product or a DEQUANTIZE that its kernel takes over.
class FusedEpilogue {
 public:
  FusedEpilogue(Lowering& lowering, NodeView node, const Order& order)
      : lowering_(lowering),
        sums_(Layout::dense(node.output_type().element, node.output_type().shape, order)),
        epilogue_(Epilogue::after(node)) {
    code_.is_scaled = sums_.element != BP_I32;
    code_.b_is_signed = node.input_type(1).element == BP_I8;
    code_.operands[QuantizedEpilogue::bias].number = {-0.0};
    if (node.op() == BP_OP_DEQUANTIZE) {
      take(QuantizedEpilogue::scale, node.inputs()[1]);
      take(QuantizedEpilogue::a_zero, node.inputs()[2]);
    } else {
      for (std::size_t i = 2; i < node.inputs().size(); ++i) take(i - 2, node.inputs()[i]);
    }
    y = lowering.allocate(code_.is_scaled ? take_float_nodes(node.op()) : sums_.element,
                          sums_.shape, order);
  }

  View y;

  const View& a_zero() const { return reads_[QuantizedEpilogue::a_zero]; }
  Number a_zero_number() const { return code_.operands[QuantizedEpilogue::a_zero].number; }

  /// Whether Hopper's kernel takes it, with those weights.
  bool suits_wgmma(const View& w) const {
    const auto number = [&](std::size_t role) {
      return reads_[role] ? NAN : code_.operands[role].number.real;
    };
    const double y_scale = y.element_size() == 1 ? number(QuantizedEpilogue::y_scale) : 1;
    const View& residual = reads_[QuantizedEpilogue::residual];
    const View& zeros = reads_[QuantizedEpilogue::b_zero];
    const bool is_symmetric = zeros ? lowering_.is_zero(zeros)
                                    : code_.operands[QuantizedEpilogue::b_zero].number.integer == 0;
    return lowering_.target.gpu.has_wgmma && w.element == BP_I8 && lowering_.is_weight(w) &&
           is_symmetric && y_scale >= 1e-18 && y_scale <= 1e18 && w.shape[0] % vector_bytes == 0 &&
           (!residual || is_aligned(residual)) &&
           kernels::PackedFilters(w.shape, y.element).bytes() <= max_elements;
  }

  /// `kernel` gets the stream, the epilogue, a, b and y, of which `written` is a view.
  template <class Launcher>
  void emit(const char* label, const View& a, const View& b, const View& written, Launcher kernel) {
    constexpr std::size_t count = QuantizedEpilogue::role_count;
    reads_.insert(reads_.end(), {a, b});
    lowering_.emit(label, reads_, {written},
                   [code = code_, kernel](const LaunchContext& context, Tensors t) mutable {
                     for (std::size_t i = 0; i < count; ++i) code.operands[i].tensor = t[i];
                     kernel(context, code, t[count], t[count + 1], t[count + 2]);
                   });
    define_result(lowering_, epilogue_, y);
  }

 private:
  void take(std::size_t role, std::uint32_t tensor) {
    reads_[role] = coefficient(lowering_, tensor, code_.operands[role].number);
  }

  /// Gives the element type of their result.
  bp_element take_float_nodes(bp_op op) {
    // A residual may have been stored in 16 bits.
    Layout addend = sums_;
    for (const bp_element element : {sums_.element, lowering_.narrow()}) {
      addend.element = element;
      epilogue_ = kit::with_addends(
          lowering_, epilogue_, addend, op == BP_OP_QUANTIZED_CONV ? 1 : sums_.rank() - 1,
          [op](const View&) { return op != BP_OP_DEQUANTIZE; }, [](const View&) { return true; });
    }
    reads_[QuantizedEpilogue::bias] = epilogue_.bias;
    reads_[QuantizedEpilogue::residual] = epilogue_.residual;
    if (!epilogue_.residual) take_quantized_residual();
    epilogue_ = kit::with_activation(lowering_, epilogue_, [](const Activation& f) {
      return is_own(f) || (f.is_plain() && f.kind != Activation::tanh);
    });
    code_.activation = epilogue_.activation;

    const std::optional<NodeView> next = lowering_.sole_reader(epilogue_.result);
    if (!next || !is_per_tensor(lowering_, *next, BP_OP_QUANTIZE)) {
      return lowering_.stored(epilogue_.result, op != BP_OP_DEQUANTIZE);
    }
    take(QuantizedEpilogue::y_scale, next->inputs()[1]);
    take(QuantizedEpilogue::y_zero, next->inputs()[2]);
    epilogue_.pass(*next);
    return next->output_type().element;
  }

  void take_quantized_residual() {
    const std::optional<NodeView> add = lowering_.sole_reader(epilogue_.result);
    if (!add || add->op() != BP_OP_ADD || add->output_type().shape != sums_.shape) return;
    const std::uint32_t other = epilogue_.other_input(*add);
    if (lowering_.is_ready(other) || other == epilogue_.result) return;
    const NodeView source = lowering_.producer(other);
    if (!is_quantized_residual(lowering_, source) ||
        !is_per_tensor(lowering_, source, BP_OP_DEQUANTIZE)) {
      return;
    }
    const View& bytes = lowering_.known(source.inputs()[0]);
    if (!bytes || bytes.shape != sums_.shape) return;
    reads_[QuantizedEpilogue::residual] = lowering_.arranged(bytes, bytes.element, sums_.order());
    take(QuantizedEpilogue::residual_scale, source.inputs()[1]);
    take(QuantizedEpilogue::residual_zero, source.inputs()[2]);
    epilogue_.nodes.push_back(source.index());
    epilogue_.pass(*add);
  }

  Lowering& lowering_;
  Layout sums_;
  Epilogue epilogue_;
  QuantizedEpilogue code_;
  std::vector<View> reads_ = std::vector<View>(QuantizedEpilogue::role_count);
};

View packed_rows(Lowering& lowering, const View& b, std::size_t row_axes) {
  const std::int64_t rows = product(Ints(b.shape).first(row_axes));
  return lowering.derive(concat("pack_rows ", row_axes), {b},
                         Layout::dense(BP_U8, {kernels::packed_bytes(rows, b.count() / rows)}),
                         [row_axes](const Stream& stream, Tensors t) {
                           kernels::pack_rows(stream, t[0], row_axes, t[1]);
                         });
}

/// See kernels::im2col.
View windows_as_rows(Lowering& lowering, const FusedEpilogue& fused, View x, const Window& window,
                     const Shape& output, std::int64_t groups) {
  if (std::ranges::min(x.strides) < 0) x = lowering.arranged(x, x.element);
  const std::int64_t k = x.shape[1] / groups * product(window.size);
  const View rows =
      lowering.allocate(x.element, {groups, x.shape[0] * product(output), kernels::padded_k(k)});
  lowering.emit(
      "im2col", {x, fused.a_zero()}, {rows},
      [window, output, zero = fused.a_zero_number()](const LaunchContext& context, Tensors t) {
        kernels::im2col(context, window, output, t[0], {t[1], zero}, t[2]);
      });
  return rows;
}

/// [batch, rows, columns] as images of one pixel.
View as_pixel_images(const View& matrices) {
  const Shape &shape = matrices.shape, &strides = matrices.strides;
  return {{matrices.element,
           {shape[0], shape[1], 1, 1, shape[2]},
           {strides[0], strides[1], strides[1], strides[1], 1}},
          matrices.storage,
          matrices.offset};
}

/// Dense images with channels last, as [groups, images, height, width, channels].
View by_group(const View& images, std::int64_t groups) {
  const Shape& shape = images.shape;
  Layout layout =
      Layout::dense(images.element, {shape[0], shape[2], shape[3], groups, shape[1] / groups});
  layout.transpose({3, 0, 1, 2, 4});
  return {layout, images.storage, images.offset};
}

void emit_int8_gemm(FusedEpilogue& fused, const kernels::QuantizedGemm& gemm, const View& x,
                    const View& packed, const View& y) {
  fused.emit("quantized_gemm", x, packed, y,
             [gemm](const Stream& stream, const QuantizedEpilogue& epilogue, const Tensor& a,
                    const Tensor& b, const Tensor& result) {
               kernels::quantized_gemm(stream, gemm, epilogue, a, b, result);
             });
}

/// w is [filters, height, width, channels...], and the rest are as kernels::wgmma_int8 wants them.
void emit_wgmma(Lowering& lowering, FusedEpilogue& fused, const Window& window, const View& x,
                const View& w, const View& y) {
  const kernels::PackedFilters form(w.shape, y.element);
  const View packed = lowering.derive(
      concat("pack_filters ", form.run), {w}, Layout::dense(BP_U8, {form.bytes()}),
      [form](const Stream& stream, Tensors t) { kernels::pack_filters(stream, form, t[0], t[1]); });
  const kernels::WarpgroupTiling tiling = kernels::int8_tilings(lowering.target.gpu, form, y)[0];
  fused.emit("quantized_gemm", x, packed, y,
             [=, is_rough = lowering.narrow() != BP_F32](
                 const Stream& stream, const QuantizedEpilogue& epilogue, const Tensor& a,
                 const Tensor& b, const Tensor& result) {
               kernels::wgmma_int8(stream, tiling, window, form, epilogue, is_rough, a, b, result);
             });
}

/// Pixels that are not whole vectors are joined with their neighbours in a row of the window, which
/// leaves a window of one column.
void emit_wgmma_on_rows(Lowering& lowering, FusedEpilogue& fused, Window window, const View& x,
                        const View& w, const View& y) {
  Window row = Window::tiling();
  for (const auto part : {&Window::size, &Window::strides, &Window::pads_before,
                          &Window::pads_after, &Window::dilations}) {
    std::swap((row.*part)[1], (window.*part)[1]);
  }
  const View rows = windows_as_rows(lowering, fused, x, row, {x.shape[2], y.shape[3]}, 1);
  const View images{Layout::dense(x.element, {x.shape[0], rows.shape[2], x.shape[2], y.shape[3]},
                                  channels_last(4)),
                    rows.storage};
  const View taps{{w.element,
                   {w.shape[0], w.shape[1], 1, w.shape[2], w.shape[3]},
                   {w.strides[0], w.strides[1], 0, w.strides[2], w.strides[3]}},
                  w.storage,
                  w.offset};
  emit_wgmma(lowering, fused, window, images, taps, y);
}

enum class ConvMethod { depthwise, implicit_gemm, im2col };

ConvMethod conv_method(NodeView node) {
  const Shape w = node.input_type(1).shape;
  if (w.size() > 4) return ConvMethod::im2col;
  if (w[1] == 1 && w[0] == node.integer(BP_ATTR_GROUPS) && w[0] % kernels::quantized_pack == 0) {
    return ConvMethod::depthwise;
  }
  return w[1] % vector_bytes == 0 ? ConvMethod::implicit_gemm : ConvMethod::im2col;
}

}  // namespace

bool is_quantized_residual(const Lowering& lowering, NodeView node) {
  if (node.op() != BP_OP_DEQUANTIZE) return false;
  const std::optional<NodeView> reader = lowering.sole_reader(node.outputs()[0]);
  return reader && reader->op() == BP_OP_ADD;
}

std::string why_not_quantized_gemm(const Capabilities& gpu, NodeView node) {
  if (!gpu.has_int8_mma()) return "this GPU has no tensor cores for 8 bits";
  const TensorType b = node.input_type(1), y = node.output_type();
  const bool is_conv = node.op() == BP_OP_QUANTIZED_CONV;
  const std::int64_t k = is_conv ? b.count() / b.shape[0] : node.input_type(0).shape.back();
  std::int64_t a_rows = y.count() / y.shape[is_conv ? 1 : y.rank() - 1], b_rows = b.count() / k;
  if (is_conv) {
    a_rows *= conv_method(node) == ConvMethod::im2col ? node.integer(BP_ATTR_GROUPS) : 0;
  } else if (b_rows != y.shape.back()) {
    b_rows = y.count() / y.shape[y.rank() - 2];
  }
  const bool fits = kernels::packed_bytes(std::max(a_rows, b_rows), k) <= max_elements;
  return fits ? "" : concat("its operands would be packed into more than ", max_elements, " bytes");
}

void lower_conversion(Lowering& lowering, NodeView node) {
  const Shape shape = node.output_type().shape;
  const View x = lowering.operand(node, 0).broadcast(shape);
  // A few channels are gathered from any layout.
  const bool convolved = lowering.reaches(node.outputs()[0]).convolution &&
                         (node.op() == BP_OP_DEQUANTIZE || shape[1] % kernels::quantized_pack == 0);
  const Order order = convolved ? channels_last(shape.size()) : x.order();
  if (is_per_tensor(lowering, node, BP_OP_DEQUANTIZE) && !shape.empty() && x.is_dense(order) &&
      is_aligned(x)) {
    FusedEpilogue fused(lowering, node, order);
    return fused.emit(
        "dequantize", x, {}, fused.y,
        [](const Stream& stream, const QuantizedEpilogue& epilogue, const Tensor& q, const Tensor&,
           const Tensor& y) { kernels::dequantize(stream, epilogue, q, y); });
  }
  Number scale, zero;
  const auto spread = [&](std::size_t position, Number& number) {
    const View view = coefficient(lowering, node.inputs()[position], number);
    return view ? view.broadcast(shape) : view;
  };
  const View scales = spread(1, scale), zeros = spread(2, zero);
  const bool quantizes = node.op() == BP_OP_QUANTIZE;
  lowering.emit(
      quantizes ? "quantize" : "dequantize", {x, scales, zeros}, {lowering.result(node, order)},
      [=](const LaunchContext& context, Tensors t) {
        kernels::convert_quantized(context, quantizes, t[0], {t[1], scale}, {t[2], zero}, t[3]);
      });
}

void lower_quantized_matmul(Lowering& lowering, NodeView node) {
  const Shape shape = node.output_type().shape;
  View a = lowering.operand(node, 0), b = lowering.operand(node, 1);
  if (!node.flag(BP_ATTR_TRANSPOSE_B)) b = b.swapped(b.rank() - 2, b.rank() - 1);
  const std::int64_t k = a.shape.back(), n = shape.back(), rows = product(shape) / n;
  // If all matrices of a share one of b, they are one tall matrix.
  const std::int64_t batch = b.count() == n * k ? 1 : rows / shape[shape.size() - 2];
  if (batch > 1) {
    a = broadcast_over_batch(a, shape);
    b = broadcast_over_batch(b, shape);
  }
  FusedEpilogue fused(lowering, node, row_major(shape.size()));
  if (k % vector_bytes != 0) {
    a = windows_as_rows(lowering, fused, lowering.reshaped(a, {rows, k, 1, 1}), Window::tiling(),
                        {1, 1}, 1);
  }
  const Shape matrices{batch, rows / batch, kernels::padded_k(k)};
  a = lowering.reshaped(a, matrices);
  if (!is_aligned(a) || !has_aligned_rows(a)) a = lowering.arranged(a, a.element);
  const View filters{{b.element, {n, 1, 1, k}, {b.strides[b.rank() - 2], 0, 0, b.strides.back()}},
                     b.storage,
                     b.offset};
  if (batch == 1 && fused.suits_wgmma(filters)) {
    const auto pixels = [&](const View& dense, std::int64_t width) {
      return View{Layout::dense(dense.element, {rows, width, 1, 1}, channels_last(4)),
                  dense.storage, dense.offset};
    };
    return emit_wgmma(lowering, fused, Window::tiling(),
                      pixels(lowering.arranged(a, a.element), matrices[2]), filters,
                      pixels(fused.y, n));
  }
  const View y{Layout::dense(fused.y.element, {batch, rows / batch, n}), fused.y.storage};
  emit_int8_gemm(fused, {}, as_pixel_images(a), packed_rows(lowering, b, b.rank() - 1),
                 as_pixel_images(y));
}

void lower_quantized_conv(Lowering& lowering, NodeView node) {
  View x = image_operand(lowering, node, 0);
  const View w = image_operand(lowering, node, 1);
  const Gemm kind = convolution(node, node.input_type(1).shape);
  const Order order = channels_last(x.rank());
  FusedEpilogue fused(lowering, node, channels_last(node.output_type().rank()));
  const View y = lowering.reshaped(fused.y, as_image(fused.y.shape));
  const ConvMethod method = conv_method(node);
  if (method != ConvMethod::im2col) x = lowering.arranged(x, x.element, order);
  if (method == ConvMethod::depthwise) {
    return fused.emit(
        "quantized_depthwise", x, lowering.arranged(w, w.element, {1, 2, 3, 0}), y,
        [window = kind.window](const Stream& stream, const QuantizedEpilogue& epilogue,
                               const Tensor& a, const Tensor& b, const Tensor& result) {
          kernels::quantized_depthwise(stream, window, epilogue, a, b, result);
        });
  }
  if (kind.groups == 1 && x.rank() == 4 && kernels::has_im2col_map(kind.window) &&
      fused.suits_wgmma(w.transposed(order))) {
    if (method == ConvMethod::implicit_gemm)
      return emit_wgmma(lowering, fused, kind.window, x, w.transposed(order), y);
    const std::int64_t rows = x.shape[0] * x.shape[2] * y.shape[3];
    if (rows * kernels::padded_k(w.shape[1] * w.shape[3]) <= max_elements)
      return emit_wgmma_on_rows(lowering, fused, kind.window, x, w.transposed(order), y);
  }
  const View packed = packed_rows(lowering, w.transposed(order), 1);
  if (method == ConvMethod::implicit_gemm) {
    return emit_int8_gemm(fused, {kind.window, true}, by_group(x, kind.groups), packed,
                          by_group(y, kind.groups));
  }
  x = windows_as_rows(lowering, fused, x, kind.window, Ints(y.shape).subspan(2), kind.groups);
  const View pixels{Layout::dense(y.element, {x.shape[1], y.shape[1], 1, 1}), y.storage};
  emit_int8_gemm(fused, {.is_grouped = true}, as_pixel_images(x), packed,
                 by_group(pixels, kind.groups));
}

}  // namespace backplane::cuda
