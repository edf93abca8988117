#include "gemm/gemm.hpp"

#include <bit>
#include <iomanip>
#include <sstream>

namespace backplane::cuda {
namespace {

bool all_are(const Shape& values, std::int64_t value) {
  return values == Shape::filled(values.size(), value);
}

const char* name_of(bp_op op) {
  if (op == BP_OP_MATMUL) return "matmul";
  if (op == BP_OP_CONV) return "conv";
  return op == BP_OP_CONV_INPUT_GRAD ? "conv_input_grad" : "conv_weight_grad";
}

std::string name_of(const Activation& activation) {
  if (!activation) return "";
  if (activation.kind == Activation::relu) return " relu";
  if (activation.kind == Activation::gelu_tanh) return " gelu";
  if (activation.kind == Activation::gelu) return " exact_gelu";
  if (activation.kind == Activation::tanh) return " tanh";
  std::ostringstream text;
  text << std::setprecision(9) << (activation.is_gate ? " x " : " ")
       << (activation.kind == Activation::sigmoid ? "sigmoid(" : "clamp(") << activation.slope
       << " x + " << activation.shift;
  if (activation.kind == Activation::clamp)
    text << ", " << activation.low << ", " << activation.high;
  return text.str() + ')';
}

}  // namespace

Gemm::Roles Gemm::roles() const {
  if (op == BP_OP_CONV_INPUT_GRAD) return {of_y, of_b, of_a};
  if (op == BP_OP_CONV_WEIGHT_GRAD) return {of_a, of_y, of_b};
  return {of_a, of_b, of_y};
}

bool Gemm::has_vendor_epilogue() const {
  const bool keeps_channels =
      op == BP_OP_MATMUL ? y.shape[2] == b.shape[2] : op != BP_OP_CONV || y.shape[1] == b.shape[0];
  return keeps_channels && !prologue && !is_own(epilogue.activation) &&
         epilogue.merge == kernels::Epilogue::add_before &&
         (!residual || (residual.element == y.element && residual.is_laid_out_as(y)));
}

bool Gemm::is_regular() const {
  const auto is_dense = [](const Layout& of) { return of.is_dense(channels_last(of.rank())); };
  return op == BP_OP_MATMUL || (is_dense(a) && is_dense(b) && is_dense(y) &&
                                a.element == y.element && window.pads_before == window.pads_after);
}

std::optional<Gemm> Gemm::as_matmul() const {
  if (op == BP_OP_MATMUL) return *this;
  if (op == BP_OP_CONV_WEIGHT_GRAD || groups != 1 || !all_are(window.size, 1) ||
      !all_are(window.strides, 1) || !all_are(window.pads_before, 0) ||
      !all_are(window.pads_after, 0)) {
    return std::nullopt;
  }
  // With channels last, each tensor is a matrix that has a row for each pixel or filter.
  for (const Layout& of : {a, b, y}) {
    if (!of.is_contiguous_along(1) || pixel_pitch(of).value_or(0) < of.shape[1])
      return std::nullopt;
  }
  const auto matrix = [](const Layout& of, bool transposed) {
    Layout result = Layout::dense(of.element, {1, of.count() / of.shape[1], of.shape[1]});
    result.strides[1] = pixel_pitch(of).value();
    if (transposed) result.transpose({0, 2, 1});
    return result;
  };
  Gemm result = *this;
  result.op = BP_OP_MATMUL;
  result.window = {};
  result.a = matrix(a, false);
  result.b = matrix(b, op == BP_OP_CONV);
  result.y = matrix(y, false);
  return result;
}

std::string to_string(const Gemm& gemm) {
  std::string text = concat(name_of(gemm.op), ' ', gemm.a, " x ", gemm.b, " = ", gemm.y);
  if (gemm.op != BP_OP_MATMUL) {
    const Window& window = gemm.window;
    text += concat(" strides", window.strides, " pads", window.pads_before, window.pads_after,
                   " dilations", window.dilations, " groups ", gemm.groups);
  }
  if (gemm.bias) text += " +bias";
  if (gemm.residual) text += concat(" residual ", gemm.residual);
  text += name_of(gemm.epilogue.activation);
  if (gemm.epilogue.merge != kernels::Epilogue::add_before) {
    text += concat(" merge ", static_cast<int>(gemm.epilogue.merge), ' ',
                   std::bit_cast<std::uint32_t>(gemm.epilogue.factor));
  }
  if (const kernels::ChannelAffine& first = gemm.prologue) {
    text += concat(" after ", Layout(first.centre), ' ', Layout(first.scale), ' ',
                   Layout(first.shift), name_of(first.activation));
  }
  if (gemm.allows_tf32) text += " tf32";
  if (gemm.b_is_constant) text += " constant";
  return text;
}

double roofline_nanoseconds(const Gemm& gemm, const Capabilities& gpu) {
  // Multiplications for each cycle and multiprocessor.
  const int capability = gpu.compute_capability;
  const int of_halves = capability / 10 == 10 ? 4096
                        : capability == 90    ? 2048
                        : capability == 80    ? 1024
                                              : 256;
  int rate = capability > 80 ? 128 : 64;
  if (is_half(gemm.a.element)) rate = of_halves;
  if (gemm.allows_tf32 && gpu.has_bf16()) rate = of_halves / 2;
  const auto [x, w, y] = gemm.roles();
  const Layout &weights = gemm.layout(w), &result = gemm.layout(y);
  const std::int64_t k = gemm.op == BP_OP_MATMUL ? gemm.k() : weights.count() / weights.shape[0];
  const double products = static_cast<double>(result.count() * (gemm.epilogue.is_gated() ? 2 : 1)) *
                          static_cast<double>(k);
  const auto bytes = static_cast<double>(gemm.layout(x).bytes() + weights.bytes() +
                                         result.bytes() * (gemm.residual ? 2 : 1));
  return std::max(1000 * products / rate / gpu.multiprocessors / gpu.megahertz,
                  bytes / gpu.gigabytes_per_second);
}

}  // namespace backplane::cuda
