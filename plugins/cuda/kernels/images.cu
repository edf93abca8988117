#include "kernels/prologue.cuh"

namespace backplane::cuda::kernels {
namespace {

struct AffineJob {
  ChannelPrologue affine;
  Heads x, y;
  bool channels_last;
  /// A thread takes a unit of channels, on several units of pixels that lie `spread` apart. Along
  /// the contiguous axis a unit is a pack.
  Divisor channel_units, spread;
  int pixel_units, count;
};

constexpr int affine_packs = 4;

__global__ void __launch_bounds__(block_threads, 3)
    channel_affine_kernel(const __grid_constant__ AffineJob job) {
  int image = thread_index();
  const int minor = (job.channels_last ? job.channel_units : job.spread).peel(image);
  const int major = (job.channels_last ? job.spread : job.channel_units).peel(image);
  const int channel = job.channels_last ? minor * pack_channels : major;
  const auto unit = [&](int i) {
    return (job.channels_last ? major : minor) + i * job.spread.value;
  };
  const auto place = [&](const Heads& in, int i) {
    return in.row(image, channel,
                  min(unit(i), job.pixel_units - 1) * (job.channels_last ? 1 : pack_channels));
  };
  grid_dependency_sync();
  if (thread_index() >= job.count) return;
  Pack<float, affine_packs * pack_channels> values;
  job.x.elements.visit<float>([&](auto* items) {
#pragma unroll
    for (int i = 0; i < affine_packs; ++i) load_pack_of(values, i, items + place(job.x, i));
  });
  const auto terms = job.channels_last ? job.affine.of_channels(image, channel)
                                       : job.affine.of_one_channel(image, channel);
#pragma unroll
  for (int i = 0; i < affine_packs; ++i) terms.apply(&values[i * pack_channels]);
  job.y.elements.element == BP_F32 ? activate<float>(job.affine.activation, values)
                                   : activate<__half>(job.affine.activation, values);
  job.y.elements.visit<float>([&](auto* items) {
#pragma unroll
    for (int i = 0; i < affine_packs; ++i) {
      if (unit(i) >= job.pixel_units) break;
      write_whole(items + place(job.y, i),
                  convert<std::decay_t<decltype(*items)>>(pack_of(values, i)));
    }
  });
}

/// A Resampling as the kernel sees it.
struct Taps {
  Heads indices[Resampling::max_taps], weights[Resampling::max_taps];
  int count = 0, start = 0, extent = 1, stride = 0;

  /// The offset is -1 for a tap beyond x.
  template <int N>
  __device__ void read(int position, int (&offsets)[N], float (&factors)[N]) const {
#pragma unroll
    for (int tap = 0; tap < N; ++tap) {
      Integer index = position - start;
      factors[tap] = 1;
      if (tap < count) {
        index = indices[tap].elements.as<Integer>()[position * indices[tap].strides[0]];
        if (index < 0) index += extent;
        if (N > 1 && count > 1)
          factors[tap] = weights[tap].elements.as<float>()[position * weights[tap].strides[0]];
      }
      offsets[tap] = index >= 0 && index < extent ? static_cast<int>(index) : -1;
    }
  }
};

struct ResampleJob {
  /// In y and x, and then the positions along the two axes and along the run.
  Walk<5> walk;
  Taps first, second;
  Elements x, y;
  int run_extent, x_step, y_step;  ///< Of the axis along which a thread's elements lie.
  bool is_packed;
  float outside;
};

template <int MaxTaps>
__global__ void __launch_bounds__(block_threads)
    resample_kernel(const __grid_constant__ ResampleJob job) {
  const auto at = job.walk(thread_index());
  grid_dependency_sync();
  if (thread_index() >= job.walk.count) return;
  int inner[MaxTaps], outer[MaxTaps];
  float inner_weights[MaxTaps], outer_weights[MaxTaps];
  job.first.read(at[2], inner, inner_weights);
  job.second.read(at[3], outer, outer_weights);
  const int last = min(job.run_extent - at[4], pack_channels) - 1;

  Channels result;
  job.x.visit<float>([&](auto* items) {
    const auto fetch = [&](int i, int j) {
      if (inner[i] < 0 || outer[j] < 0) return Channels::filled(job.outside);
      const auto* const first =
          items + at[1] + inner[i] * job.first.stride + outer[j] * job.second.stride;
      Channels values;
      if (job.is_packed) {
        load_pack_of(values, 0, first);
      } else {
#pragma unroll
        for (int k = 0; k < pack_channels; ++k)
          values[k] = static_cast<float>(first[min(k, last) * job.x_step]);
      }
      return values;
    };
    const auto mix = [](const Taps& taps, const float(&weights)[MaxTaps], auto term) {
      Channels sums = Channels::filled(-0.0F);
#pragma unroll
      for (int tap = 0; tap < MaxTaps; ++tap) {
        if (tap > 0 && tap >= taps.count) break;
        const Channels values = term(tap);
#pragma unroll
        for (int k = 0; k < pack_channels; ++k) sums[k] = fmaf(values[k], weights[tap], sums[k]);
      }
      return sums;
    };
    result = mix(job.second, outer_weights, [&](int j) {
      return mix(job.first, inner_weights, [&](int i) { return fetch(i, j); });
    });
  });
  if (job.is_packed) return job.y.store_pack(at[0], result);
  job.y.visit<float>([&](auto* items) {
#pragma unroll
    for (int k = 0; k < pack_channels; ++k) {
      if (k <= last) items[at[0] + k * job.y_step] = result[k];
    }
  });
}

/// Whether the tensor is whole, aligned packs along that axis.
bool is_packed_along(Tensor tensor, std::size_t axis) {
  tensor.transpose(kit::with_innermost(tensor.rank(), axis));
  return tensor.is_aligned() && has_aligned_rows(tensor) &&
         tensor.shape.back() % pack_channels == 0;
}

}  // namespace

void channel_affine(const Stream& stream, const ChannelAffine& affine, const Tensor& x,
                    const Tensor& y) {
  const bool channels_last = is_packed_along(x, 1) && is_packed_along(y, 1);
  const std::int64_t channel_units = x.shape[1] / (channels_last ? pack_channels : 1),
                     pixel_units = x.shape[2] / (channels_last ? 1 : pack_channels);
  const std::int64_t spread = divide_up(pixel_units, affine_packs),
                     count = x.shape[0] * channel_units * spread;
  launch(stream, thread_each(count), channel_affine_kernel,
         AffineJob{affine, x, y, channels_last, channel_units, spread,
                   static_cast<int>(pixel_units), static_cast<int>(count)});
}

void resample(const Stream& stream, Span<const Resampling> axes, float outside, const Tensor& x,
              const Tensor& y) {
  const Shape none = Shape::filled(y.rank(), 0);
  Shape shape = y.shape, strides[] = {y.strides, x.strides, none, none, none};
  Taps taps[2];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Resampling& along = axes[i];
    std::copy(along.indices.begin(), along.indices.end(), taps[i].indices);
    std::copy(along.weights.begin(), along.weights.end(), taps[i].weights);
    taps[i].count = static_cast<int>(along.taps);
    taps[i].start = static_cast<int>(along.start);
    taps[i].extent = static_cast<int>(x.shape[along.axis]);
    taps[i].stride = static_cast<int>(x.strides[along.axis]);
    strides[1][along.axis] = 0;
    strides[2 + i][along.axis] = 1;
  }
  // A thread's elements share their taps, so they lie along another axis: the innermost long one.
  std::size_t run = y.rank();
  for (const std::int64_t axis : y.order()) {
    const bool is_free = strides[2][axis] == 0 && strides[3][axis] == 0;
    const auto filling = [&](std::int64_t of) {
      return std::min<std::int64_t>(shape[of], pack_channels);
    };
    if (is_free && (run == y.rank() || filling(axis) >= filling(static_cast<std::int64_t>(run))))
      run = static_cast<std::size_t>(axis);
  }
  shape[run] = divide_up(shape[run], pack_channels);
  strides[4][run] = 1;
  for (Shape& each : strides) each[run] *= pack_channels;
  const ResampleJob job{{shape, {strides, 5}},
                        taps[0],
                        taps[1],
                        x,
                        y,
                        static_cast<int>(y.shape[run]),
                        static_cast<int>(x.strides[run]),
                        static_cast<int>(y.strides[run]),
                        is_packed_along(x, run) && is_packed_along(y, run),
                        outside};
  const int most = std::max(taps[0].count, taps[1].count);
  launch(stream, thread_each(job.walk.count),
         most <= 1   ? resample_kernel<1>
         : most == 2 ? resample_kernel<2>
                     : resample_kernel<Resampling::max_taps>,
         job);
}

}  // namespace backplane::cuda::kernels
