// Conversions to and from quantized tensors, and the forms in which an 8-bit GEMM reads them.
#include "kernels/quantized.cuh"

namespace backplane::cuda::kernels {
namespace {

struct Conversion {
  Walk<4> walk;  ///< In y, x, the scale and the zero point.
  Elements x, y;
  Coefficients<float> scale;
  Coefficients<int> zero;
};

__global__ void convert_kernel(const __grid_constant__ Conversion job, bool quantizes) {
  grid_dependency_sync();
  if (thread_index() >= job.walk.count) return;
  const auto at = job.walk(thread_index());
  const float scale = job.scale.at(at[2]);
  const int zero = job.zero.at(at[3]);
  job.y.store(at[0], quantizes
                         ? quantized(job.x.load<float>(at[1]), scale, zero)
                         : dequantized(static_cast<int>(job.x.load<Integer>(at[1])), scale, zero));
}

/// A thread takes a pack of bytes that lie together on both sides.
__global__ void convert_packs_kernel(const __grid_constant__ Conversion job, bool quantizes) {
  grid_dependency_sync();
  if (thread_index() >= job.walk.count) return;
  const auto at = job.walk(thread_index());
  FloatPack values;
  BytePack bytes;
  if (quantizes) {
    values = job.x.load_pack<float, quantized_pack>(at[1]);
  } else {
    bytes = read_whole<BytePack>(job.x.as<std::uint8_t>() + at[1]);
  }
  float scale = job.scale.at(at[2]);
  int zero = job.zero.at(at[3]);
#pragma unroll
  for (int i = 0; i < quantized_pack; ++i) {
    if (job.scale.step != 0) scale = job.scale.at(at[2] + i * job.scale.step);
    if (job.zero.step != 0) zero = job.zero.at(at[3] + i * job.zero.step);
    if (quantizes) {
      bytes[i] = saturated_byte(quantized(values[i], scale, zero), job.y.element == BP_I8);
    } else {
      values[i] = dequantized(byte_value(bytes[i], job.x.element == BP_I8), scale, zero);
    }
  }
  if (quantizes) return write_whole(job.y.as<std::uint8_t>() + at[0], bytes);
  job.y.store_pack(at[0], values);
}

__global__ void dequantize_kernel(const __grid_constant__ QuantizedOutput output, Elements q,
                                  int count) {
  grid_dependency_sync();
  const int at = thread_index() * quantized_pack;
  if (at >= count) return;
  const auto terms = Pack<ChannelTerms, quantized_pack>::filled(output.terms(0));
  const PackWriter writer(output, terms.items, count - at);
  const BytePack bytes = writer.load(q.as<std::uint8_t>() + at);
  const int zero = output.a_zero[0];
  IntPack sums;
#pragma unroll
  for (int i = 0; i < quantized_pack; ++i)
    sums[i] = byte_value(bytes[i], q.element == BP_I8) - zero;
  writer.write(at, sums, 0);
}

/// The offsets of some of a tensor's axes, in row-major order.
Walk<2> in_order(const Tensor& tensor, std::size_t first, std::size_t count) {
  const Shape shape = Ints(tensor.shape).subspan(first).first(count);
  return {shape, {dense_strides(shape), Ints(tensor.strides).subspan(first).first(count)}};
}

/// A warp takes a row. Unsigned values become signed by losing 128.
__global__ void pack_rows_kernel(const __grid_constant__ Walk<2> rows,
                                 const __grid_constant__ Walk<2> terms, int pitch, Elements b,
                                 std::int8_t* packed) {
  grid_dependency_sync();
  const int row = static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y);
  if (row >= rows.count) return;
  const std::uint8_t* const from = b.as<std::uint8_t>() + rows(row)[1];
  const int flip = b.element == BP_U8 ? 0x80 : 0;
  unsigned sum = 0;
  for (int k = static_cast<int>(threadIdx.x); k < pitch; k += warp_threads) {
    const auto value = static_cast<std::int8_t>(k < terms.count ? from[terms(k)[1]] ^ flip : 0);
    packed[row * pitch + k] = value;
    sum += value;
  }
  sum = sum_across(sum);
  if (threadIdx.x == 0) reinterpret_cast<unsigned*>(packed + rows.count * pitch)[row] = sum;
}

/// One spatial axis of an im2col.
struct WindowAxis {
  Divisor outputs = 1, taps = 1;
  int extent = 1, pitch = 0, stride = 0, pad = 0, dilation = 0;
};

struct Im2colJob {
  const std::uint8_t* x;
  uint4* y;
  Coefficients<int> zero;
  int count, image_pitch, channel_pitch;
  Divisor vectors, images, channels;
  WindowAxis axes[3] = {};  ///< The innermost first.
};

/// A thread writes a vector.
__global__ void im2col_kernel(const __grid_constant__ Im2colJob job) {
  grid_dependency_sync();
  if (thread_index() >= job.count) return;
  int group = thread_index();
  int row = job.vectors.peel(group) * static_cast<int>(vector_bytes);
  int corner[3];
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    corner[i] = job.axes[i].outputs.peel(group) * job.axes[i].stride - job.axes[i].pad;
  }
  const int image = job.images.peel(group);
  const std::uint8_t* const x =
      job.x + image * job.image_pitch + group * job.channels.value * job.channel_pitch;
  // Gives the offset of a row of the window, or -1 for padding.
  const auto locate = [&](int rest) {
    int at = 0;
    bool inside = true;
#pragma unroll
    for (int i = 1; i < 3; ++i) {
      const WindowAxis& axis = job.axes[i];
      const int place = corner[i] + axis.taps.peel(rest) * axis.dilation;
      inside = inside && static_cast<unsigned>(place) < axis.extent;
      at += place * axis.pitch;
    }
    return inside && rest == 0 ? at : -1;
  };
  const WindowAxis& inner = job.axes[0];
  const unsigned zero = job.zero[0] & 0xFF;
  int channel = job.channels.peel(row);
  int place = corner[0] + inner.taps.peel(row) * inner.dilation, at = locate(row);
  const int end = corner[0] + inner.taps.value * inner.dilation;
  Pack<unsigned, vector_bytes> bytes;
#pragma unroll
  for (int i = 0; i < vector_bytes; ++i) {
    const bool inside = at >= 0 && static_cast<unsigned>(place) < inner.extent;
    bytes[i] = inside ? x[at + place * inner.pitch + channel * job.channel_pitch] : zero;
    const bool is_last = ++channel == job.channels.value;
    channel = is_last ? 0 : channel;
    place += is_last ? inner.dilation : 0;
    if (place != end) continue;
    place = corner[0];
    at = locate(++row);
  }
  write_whole(job.y + thread_index(), convert<std::uint8_t>(bytes));
}

}  // namespace

void convert_quantized(const Stream& stream, bool quantizes, const Tensor& x,
                       const Coefficient& scale, const Coefficient& zero, const Tensor& y) {
  const auto strides_of = [&](const Coefficient& of) {
    return of.tensor ? of.tensor.strides : Shape::filled(y.rank(), 0);
  };
  Shape strides[] = {y.strides, x.strides, strides_of(scale), strides_of(zero)};
  std::vector<Axis> axes = merge_axes(y.shape, {strides, 4});
  Axis& inner = axes.front();
  const auto keeps_packs = [](const Axis& axis) {
    return axis.strides[0] % quantized_pack == 0 && axis.strides[1] % quantized_pack == 0;
  };
  const bool in_packs = (quantizes ? y : x).element_size() == 1 && x.is_aligned() &&
                        y.is_aligned() && inner.extent % quantized_pack == 0 &&
                        inner.strides[0] == 1 && inner.strides[1] == 1 &&
                        std::all_of(axes.begin() + 1, axes.end(), keeps_packs);
  const int steps[] = {static_cast<int>(inner.strides[2]), static_cast<int>(inner.strides[3])};
  if (in_packs) {
    inner.extent /= quantized_pack;
    for (std::int64_t& stride : inner.strides) stride *= quantized_pack;
  }
  Conversion job{Walk<4>(axes), x, y, scale, zero};
  job.scale.step = steps[0];
  job.zero.step = steps[1];
  launch(stream, thread_each(job.walk.count), in_packs ? convert_packs_kernel : convert_kernel, job,
         quantizes);
}

void dequantize(const Stream& stream, const QuantizedEpilogue& epilogue, const Tensor& q,
                const Tensor& y) {
  launch(stream, thread_each(divide_up(y.count(), quantized_pack)), dequantize_kernel,
         QuantizedOutput(epilogue, y, y.count()), q, static_cast<int>(y.count()));
}

void pack_rows(const Stream& stream, const Tensor& b, std::size_t row_axes, const Tensor& packed) {
  constexpr int rows_per_block = 4;
  const Walk<2> rows = in_order(b, 0, row_axes), terms = in_order(b, row_axes, b.rank() - row_axes);
  launch(stream, {dim3(divide_up(rows.count, rows_per_block)), dim3(warp_threads, rows_per_block)},
         pack_rows_kernel, rows, terms, static_cast<int>(padded_k(terms.count)), b,
         reinterpret_cast<std::int8_t*>(packed.data));
}

void im2col(const Stream& stream, const Window& window, const Shape& output, const Tensor& x,
            const Coefficient& zero, const Tensor& y) {
  const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
  Im2colJob job{reinterpret_cast<const std::uint8_t*>(x.data),
                reinterpret_cast<uint4*>(y.data),
                zero,
                narrow(y.count() / vector_bytes),
                narrow(x.strides[0]),
                narrow(x.strides[1]),
                y.shape[2] / vector_bytes,
                x.shape[0],
                x.shape[1] / y.shape[0]};
  for (std::size_t axis = 0; axis < output.size(); ++axis) {
    job.axes[output.size() - 1 - axis] = {output[axis],
                                          window.size[axis],
                                          narrow(x.shape[2 + axis]),
                                          narrow(x.strides[2 + axis]),
                                          narrow(window.strides[axis]),
                                          narrow(window.pads_before[axis]),
                                          narrow(window.dilations[axis])};
  }
  launch(stream, thread_each(job.count), im2col_kernel, job);
}

}  // namespace backplane::cuda::kernels
