// Softmax and the norms. Most rows are held by a RowTeam. Masks and float64 have plainer kernels,
// and the short rows of a transformer's norms have a quicker one.
#include "kernels/activation.cuh"
#include "kernels/row_teams.cuh"

namespace backplane::cuda::kernels {
namespace {

/// A warp takes a short row, and a block a long one. Later passes find the row in the cache.
template <int Tensors>
struct RowsOf {
  Walk<Tensors> starts;  ///< In y, x, and any others.
  int length, x_step, y_step;
  Elements x, y;

  template <class... Strides>
  RowsOf(const Tensor& input, const Tensor& output, const Strides&... others)
      : starts(rows_of(input.shape), {output.strides, input.strides, others...}),
        length(static_cast<int>(input.shape.back())),
        x_step(static_cast<int>(input.strides.back())),
        y_step(static_cast<int>(output.strides.back())),
        x(input),
        y(output) {}

  Grid grid() const {
    const bool few = starts.count < 1024;
    if (length <= (few ? 64 : 512))
      return {dim3(divide_up(starts.count, 4)), dim3(warp_threads, 4)};
    const std::int64_t threads = power_of_two(length / (few ? 2 : 8));
    return {dim3(starts.count), dim3(std::clamp<std::int64_t>(threads, 2 * warp_threads, 1024))};
  }

  __device__ static int index() { return static_cast<int>(blockIdx.x * blockDim.y + threadIdx.y); }

  template <class Visitor>
  __device__ void each(Visitor&& visitor) const {
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < length; i += blockDim.x) visitor(i);
  }
};

using Rows = RowsOf<2>;

struct Masks {
  Elements added, visible;
  int added_step, visible_step;
};

/// `queries` is the extent of the axis before the last, which is the rows' innermost.
template <class T>
__global__ void __launch_bounds__(1024) softmax_kernel(const __grid_constant__ RowsOf<4> rows,
                                                       Masks masks, Softmax options, int queries) {
  grid_dependency_sync();
  if (Rows::index() >= rows.starts.count) return;
  const auto at = rows.starts(Rows::index());
  const int last_seen =
      options.causal ? options.first_query + Rows::index() % queries : rows.length;
  const auto scale = static_cast<T>(options.scale);
  const auto score = [&](int i) -> T {
    if (i > last_seen) return -INFINITY;
    const T bias = masks.added ? masks.added.load<T>(at[2] + i * masks.added_step) : 0;
    if (masks.visible && masks.visible.as<std::uint8_t>()[at[3] + i * masks.visible_step] == 0)
      return bias;
    return fma(rows.x.load<T>(at[1] + i * rows.x_step), scale, bias);
  };

  T top = -INFINITY;
  rows.each([&](int i) { top = larger(top, score(i)); });
  top = combine_across(top, [](T a, T b) { return larger(a, b); });
  // A logarithm counts the maxima apart, since adding their ones would round a small rest away.
  T sum = 0, maxima = 0;
  rows.each([&](int i) {
    const T shifted = score(i) - top;
    const bool is_counted = options.logarithm && shifted == 0;
    maxima += is_counted;
    sum += is_counted ? 0 : exp(shifted);
  });
  sum = sum_across(sum);
  if (options.logarithm) sum += sum_across(maxima) - 1;

  const bool is_zero = options.zeros == Softmax::Zeros::if_nan
                           ? sum != sum
                           : options.zeros == Softmax::Zeros::if_all_hidden && top == -INFINITY;
  const T term = options.logarithm ? log1p(sum) : 1 / sum;
  rows.each([&](int i) {
    const T shifted = score(i) - top;
    const T value = options.logarithm ? shifted - term : exp(shifted) * term;
    rows.y.store(at[0] + i * rows.y_step, is_zero ? 0 : value);
  });
}

template <class T>
struct Norm {
  const T* scale;
  const T* bias;
  T epsilon;
  bool centred;
};

/// A summary holds the highest value, the sum of the powers of the others, and how often the
/// highest occurs. Adding the ones of those to the sum would round a logarithm's small rest away.
template <Accuracy accuracy>
__global__ void __launch_bounds__(1024)
    softmax_rows_kernel(const __grid_constant__ RowJob job, bool logarithm) {
  RowTeam team(job);
  grid_dependency_sync();
  team.load(-INFINITY);
  const auto highest = [](float a, float b) { return larger(a, b); };
  const auto power_of = [](float x) {
    return accuracy == Accuracy::half ? fast_exp2(x * log2_e) : expf(x);
  };
  float top = -INFINITY, rest = 0, maxima = 0;
  if (job.pass == RowPass::finish) {
    team.each_summary([&](const Summary& part) { top = larger(top, part.centre); });
    top = team.across(top, highest);
    team.each_summary([&](const Summary& part) {
      const bool is_top = part.centre == top;
      maxima += is_top ? part.count : 0;
      rest += is_top ? part.spread : (part.spread + part.count) * expf(part.centre - top);
    });
    logarithm ? team.each([&](float& x) { x -= top; })
              : team.each([&](float& x) { x = power_of(x - top); });
  } else {
    team.each([&](float& x) { top = larger(top, x); });
    top = team.across(top, highest);
    // A part may have nothing but -infinity, and its row still be fine.
    const float shift = job.pass == RowPass::summarize && top == -INFINITY ? 0 : top;
    if (logarithm) {
      team.each([&](float& x) {
        x -= shift;
        const float power = power_of(x);
        maxima += x == 0 ? 1 : 0;
        rest += x == 0 ? 0 : power;
      });
    } else {
      team.each([&](float& x) { rest += x = power_of(x - shift); });
    }
  }
  rest = team.sum(rest);
  if (logarithm) maxima = team.sum(maxima);
  if (job.pass == RowPass::summarize) return team.summarize({top, rest, maxima});
  const float factor = logarithm ? 1 : 1 / rest, term = logarithm ? log1pf(rest + (maxima - 1)) : 0;
  team.each([&](float& x) { x = x * factor - term; });
  team.store();
}

__global__ void __launch_bounds__(1024)
    norm_rows_kernel(const __grid_constant__ RowJob job, Norm<float> norm) {
  RowTeam team(job);
  grid_dependency_sync();
  team.load(0);
  const Summary moments = job.pass == RowPass::finish
                              ? merge_moments([&](auto visitor) { team.each_summary(visitor); },
                                              [&](float value) { return team.sum(value); })
                              : team.moments(norm.centred);
  if (job.pass == RowPass::summarize) return team.summarize(moments);
  const float factor = rsqrtf(moments.spread / moments.count + norm.epsilon);
  team.each([&](float& x) { x = (x - moments.centre) * factor; });
  team.combine_with(norm.scale, [](float a, float b) { return a * b; });
  team.combine_with(norm.bias, [](float a, float b) { return a + b; });
  team.store();
}

__global__ void __launch_bounds__(1024)
    normalize_doubles_kernel(const __grid_constant__ Rows rows, Norm<double> norm) {
  using T = double;
  grid_dependency_sync();
  if (Rows::index() >= rows.starts.count) return;
  const auto at = rows.starts(Rows::index());
  const auto value = [&](int i) { return rows.x.load<T>(at[1] + i * rows.x_step); };
  T mean = 0;
  if (norm.centred) {
    rows.each([&](int i) { mean += value(i); });
    mean = sum_across(mean) / rows.length;
  }
  T squares = 0;
  rows.each([&](int i) { squares += (value(i) - mean) * (value(i) - mean); });
  const T factor = 1 / sqrt(sum_across(squares) / rows.length + norm.epsilon);
  rows.each([&](int i) {
    T result = (value(i) - mean) * factor;
    if (norm.scale != nullptr) result *= norm.scale[i];
    if (norm.bias != nullptr) result += norm.bias[i];
    rows.y.store(at[0] + i * rows.y_step, result);
  });
}

constexpr int threads_in_registers = 4 * warp_threads;

/// The sum over a row of a block whose rows are `Lanes` wide, which is at most a warp.
template <int Lanes>
__device__ float sum_of_lanes(float value) {
  const unsigned lanes = all_lanes >> (warp_threads - Lanes)
                                          << (threadIdx.y * Lanes % warp_threads);
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(lanes, value, distance);
  }
  return value;
}

/// `Lanes` threads hold a row of aligned vectors in registers, and the next is on its way
/// meanwhile. They take many rows, because the scale and bias are larger than a row, and are read
/// only once.
template <class Stored, int Lanes, int Packs>
__global__ void __launch_bounds__(threads_in_registers)
    normalize_in_registers_kernel(const __grid_constant__ Rows rows, Norm<float> norm) {
  using Values = Pack<float, pack_size>;
  const int first = static_cast<int>(threadIdx.x) * pack_size;
  const auto each_pack = [&](auto visitor) {
#pragma unroll
    for (int pack = 0; pack < Packs; ++pack) {
      const int column = first + pack * Lanes * pack_size;
      if (column < rows.length) visitor(pack, column);
    }
  };
  int index = Rows::index();
  auto at = rows.starts(index);
  grid_dependency_sync();
  if (index >= rows.starts.count) return;

  Pack<Stored, pack_size> next[Packs] = {};
  const auto fetch = [&] {
    each_pack([&](int pack, int column) {
      next[pack] = read_whole<Pack<Stored, pack_size>>(rows.x.as<Stored>() + at[1] + column);
    });
  };
  fetch();
  Values scales[Packs], biases[Packs];
  each_pack([&](int pack, int column) {
    scales[pack] = norm.scale ? read_whole<Values>(norm.scale + column) : Values::filled(1);
    biases[pack] = norm.bias ? read_whole<Values>(norm.bias + column) : Values{};
  });

  const float share = 1.0F / rows.length;
  for (bool more = true; more;) {
    Values row[Packs];
#pragma unroll
    for (int pack = 0; pack < Packs; ++pack) row[pack] = convert<float>(next[pack]);
    const int target = at[0];
    const int step = static_cast<int>(gridDim.x * blockDim.y);
    more = index < rows.starts.count - step;
    if (more) {
      at = rows.starts(index += step);
      fetch();
    }

    const auto average = [&](auto term) {
      float sums[2] = {};
      each_pack([&](int pack, int) {
#pragma unroll
        for (int i = 0; i < pack_size; ++i) sums[i % 2] += term(row[pack][i]);
      });
      return sum_of_lanes<Lanes>(sums[0] + sums[1]) * share;
    };
    const float mean = norm.centred ? average([](float x) { return x; }) : 0;
    const float variance = average([mean](float& x) {
      x -= mean;
      return x * x;
    });
    const float factor = rsqrtf(variance + norm.epsilon);
    each_pack([&](int pack, int column) {
#pragma unroll
      for (int i = 0; i < pack_size; ++i) {
        row[pack][i] = fma(row[pack][i] * factor, scales[pack][i], biases[pack][i]);
      }
      rows.y.store_pack(target + column, row[pack]);
    });
  }
}

constexpr int max_packs = 4;

template <class Stored>
auto in_registers(int lanes, std::int64_t packs) {
  if (lanes == 8) return normalize_in_registers_kernel<Stored, 8, 2>;
  if (lanes == 16) return normalize_in_registers_kernel<Stored, 16, 2>;
  return packs <= 2   ? normalize_in_registers_kernel<Stored, warp_threads, 2>
         : packs == 3 ? normalize_in_registers_kernel<Stored, warp_threads, 3>
                      : normalize_in_registers_kernel<Stored, warp_threads, max_packs>;
}

void normalize_short_rows(const Stream& stream, const Norm<float>& norm, const Tensor& x,
                          const Tensor& y) {
  const Rows rows(x, y);
  const int lanes = rows.length <= 128 ? 8 : rows.length <= 256 ? 16 : warp_threads;
  const std::int64_t packs = divide_up(rows.length, lanes * pack_size);
  const auto kernel = x.element == BP_F32   ? in_registers<float>(lanes, packs)
                      : x.element == BP_F16 ? in_registers<__half>(lanes, packs)
                                            : in_registers<__nv_bfloat16>(lanes, packs);
  const int rows_per_block = threads_in_registers / lanes;
  Grid grid{dim3(divide_up(rows.starts.count, rows_per_block)), dim3(lanes, rows_per_block)};
  const unsigned resident = stream.gpu.multiprocessors * (packs <= 2 ? 5 : 4);
  grid.blocks.x = divide_up(grid.blocks.x, divide_up(grid.blocks.x, resident));
  launch(stream, grid, kernel, rows, norm);
}

}  // namespace

void masked_softmax(const Stream& stream, const Softmax& options, const Tensor& x,
                    const Tensor& mask, const Tensor& visible, const Tensor& y) {
  const Shape &added_strides = (mask ? mask : x).strides,
              &visible_strides = (visible ? visible : x).strides;
  const RowsOf<4> rows(x, y, added_strides, visible_strides);
  const Masks masks{mask, visible, static_cast<int>(added_strides.back()),
                    static_cast<int>(visible_strides.back())};
  const auto queries = static_cast<int>(options.causal ? x.shape[x.rank() - 2] : 1);
  with_float_type(x.element, [&](auto zero) {
    launch(stream, rows.grid(), softmax_kernel<decltype(zero)>, rows, masks, options, queries);
  });
}

std::int64_t normalize_workspace_bytes(const Capabilities& gpu, const Layout& x) {
  const RowTeams teams(gpu, x);
  return teams.parts == 1 || x.element == BP_F64 ? 0 : teams.statistics_bytes();
}

void normalize(const Stream& stream, const Normalization& how, const Tensor& x, const Tensor& scale,
               const Tensor& bias, const Tensor& y, void* workspace) {
  const bool is_softmax = how.kind <= Normalization::log_softmax,
             centred = how.kind == Normalization::layer_norm;
  if (x.element == BP_F64) {
    if (is_softmax)
      return masked_softmax(stream, {how.kind == Normalization::log_softmax}, x, {}, {}, y);
    const Rows rows(x, y);
    return launch(stream, rows.grid(), normalize_doubles_kernel, rows,
                  Norm<double>{reinterpret_cast<const double*>(scale.data),
                               reinterpret_cast<const double*>(bias.data), how.epsilon, centred});
  }
  if (is_softmax && long_softmax(stream, how.kind == Normalization::log_softmax, x, y)) return;
  const Norm<float> norm{reinterpret_cast<const float*>(scale.data),
                         reinterpret_cast<const float*>(bias.data), static_cast<float>(how.epsilon),
                         centred};
  RowJob job(stream.gpu, x, y, workspace);
  if (!is_softmax && job.is_packed && job.length <= max_packs * warp_threads * pack_size)
    return normalize_short_rows(stream, norm, x, y);
  for (const RowPass pass : {RowPass::summarize, RowPass::finish}) {
    job.pass = job.parts == 1 ? RowPass::both : pass;
    if (is_softmax) {
      launch(stream, job.grid(),
             x.element == BP_F16 ? softmax_rows_kernel<Accuracy::half>
                                 : softmax_rows_kernel<Accuracy::float32>,
             job, how.kind == Normalization::log_softmax);
    } else {
      launch(stream, job.grid(), norm_rows_kernel, job, norm);
    }
    if (job.parts == 1) return;
  }
}

}  // namespace backplane::cuda::kernels
