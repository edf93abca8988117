// Fused attention for compute capability 8.0 and later. cuDNN has the like, but compiles it anew
// for each shape, and sequence lengths change from call to call.
#include "kernels/attention.cuh"

namespace backplane::cuda::kernels {
namespace {

/// A warp takes 16 queries.
constexpr int min_warps = 4;
constexpr int max_warps = 8;

/// The keys that a block's warps go through at a time.
__host__ __device__ constexpr int tile_lines(int size, int element_size) {
  return element_size == 2 && size <= 128 ? 64 : 32;
}
/// In bytes. The padding keeps eight lines out of each other's banks.
__host__ __device__ constexpr int line_pitch(int size, int element_size) {
  return size * element_size + 16;
}

#if __CUDA_ARCH__ >= 800

/// Starts copying `count` lines, with zeros from line `end` on and past the head's size.
template <class Element, int Size>
__device__ void load_lines(unsigned target, const Heads& from, int start, int first, int count,
                           int end, int head_size) {
  constexpr int pack = 16 / sizeof(Element), packs = Size / pack;
  const int column = threadIdx.x % packs * pack;
#pragma unroll 1
  for (int line = threadIdx.x / packs; line < count; line += blockDim.x / packs) {
    copy_async(target + line * line_pitch(Size, sizeof(Element)) + column * sizeof(Element),
               from.elements.as<Element>(), start + (first + line) * from.strides[2] + column,
               first + line < end && column < head_size);
  }
}

/// Float32 operands for the tensor cores. Exact ones are the sum of a high and a low TF32 part.
template <int N, bool Exact>
struct Tf32 {
  unsigned high[N], low[N];
  unsigned finite[N];  ///< The high part, or zero, so that no infinity meets another's low zero.

  __device__ void set(int i, float x) {
    if (!Exact) {
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(x));
      return;
    }
    // The tensor cores ignore the last 13 bits.
    const float kept = isfinite(x) ? x : 0;
    high[i] = __float_as_uint(x);
    finite[i] = __float_as_uint(kept) & 0xFFFFE000U;
    low[i] = __float_as_uint(kept - __uint_as_float(finite[i]));
  }
};

/// Adds a 16 x 8 tile times an 8 x 8 tile.
template <bool Exact>
__device__ void multiply_add_tf32(Sums& sums, const Tf32<4, Exact>& a, float b0, float b1) {
  Tf32<2, Exact> b;
  b.set(0, b0);
  b.set(1, b1);
  const auto add = [&](const unsigned(&left)[4], const unsigned(&right)[2]) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
        "{%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
  };
  if (Exact) {
    add(a.low, b.finite);
    add(a.finite, b.low);
  }
  add(a.high, b.high);
}

template <class Element, int Size, bool Exact>
class Queries {
 public:
  static constexpr int pitch = line_pitch(Size, sizeof(Element));
  static constexpr bool is_float = sizeof(Element) == sizeof(float);

  __device__ Queries(const AttentionJob& job, const RunningSoftmax& softmax, unsigned lines)
      : job_(job), softmax_(softmax), lines_(lines) {}

  /// Takes in `Keys` keys, from number `first_key` on, and their values.
  template <int Keys>
  __device__ void attend(unsigned keys, const unsigned char* values, int first_key) {
    Sums scores[Keys / 8] = {};
    const unsigned own_query = lines_ + lane_ % 16 * pitch + lane_ / 16 * 16,
                   own_key = keys + (lane_ / 16 * 8 + lane_ % 8) * pitch + lane_ / 8 % 2 * 16;
    const auto add_scores = [&](int bytes) {
      const Fragments q = load_fragments(own_query + bytes);
      Tf32<4, Exact> wide;
#pragma unroll
      for (int i = 0; i < 4 && is_float; ++i) wide.set(i, __uint_as_float(q.of[i]));
#pragma unroll
      for (int j = 0; j < Keys / 16; ++j) {
        const Fragments k = load_fragments(own_key + 16 * j * pitch + bytes);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if constexpr (is_float) {
            multiply_add_tf32(scores[2 * j + half], wide, __uint_as_float(k.of[2 * half]),
                              __uint_as_float(k.of[2 * half + 1]));
          } else {
            multiply_add<Element>(scores[2 * j + half], q, k, half);
          }
        }
      }
    };
    if constexpr (is_float) {
#pragma unroll 4
      for (int bytes = 0; bytes < job_.head_size * 4; bytes += 32) add_scores(bytes);
    } else {
#pragma unroll
      for (int bytes = 0; bytes < Size * 2; bytes += 32) add_scores(bytes);
    }
    const float2 fades = softmax_.weigh<true>(scores, first_key);
    RunningSoftmax::fade(results_, fades);
    if constexpr (is_float) {
      RunningSoftmax::add_up(shares_, fades, scores);
      add_floats(scores, reinterpret_cast<const float*>(values));
    } else {
      totals_[0] *= fades.x;
      totals_[2] *= fades.y;
      add_halves(scores, shared_address(values));
    }
  }

  __device__ void finish(int start) {
    softmax_.normalize<Element>(
        results_, is_float ? RunningSoftmax::whole(shares_) : float2{totals_[0], totals_[2]});
    store_results<Element>(job_, softmax_, results_, start);
  }

 private:
  template <int Tiles>
  __device__ void add_halves(const Sums (&scores)[Tiles], unsigned values) {
#pragma unroll
    for (int j = 0; j < Tiles / 2; ++j) {
      const Fragments weights = as_fragments<Element>(scores[2 * j], scores[2 * j + 1]);
      // The total is that of the weights as they were rounded, so that their errors mostly cancel.
      constexpr unsigned ones = std::is_same_v<Element, __half> ? 0x3C003C00 : 0x3F803F80;
      multiply_add<Element>(totals_, weights, {{ones, ones}}, 0);
#pragma unroll
      for (int d = 0; d < Size / 16; ++d) {
        const Fragments v = load_transposed_fragments(values + (16 * j + lane_ % 16) * pitch +
                                                      (2 * d + lane_ / 16) * 16);
        multiply_add<Element>(results_[2 * d], weights, v, 0);
        multiply_add<Element>(results_[2 * d + 1], weights, v, 1);
      }
    }
  }

  /// The terms of a sum may come in any order, so a lane's two neighbouring weights stay with it.
  /// Tensor cores truncate as they add, so they get no long sum.
  template <int Tiles>
  __device__ void add_floats(const Sums (&scores)[Tiles], const float* values) {
    constexpr int line = pitch / sizeof(float), together = 4;
    Tf32<4, Exact> weights[Tiles];
#pragma unroll
    for (int i = 0; i < 4 * Tiles; ++i)
      weights[i / 4].set(i % 4, scores[i / 4][i % 2 * 2 + i % 4 / 2]);
    values += lane_ % 4 * 2 * line + lane_ / 4;
#pragma unroll
    for (int first = 0; first < Size / 8; first += together) {
      if (8 * first >= job_.head_size) break;
      Sums sums[together] = {};
#pragma unroll
      for (int i = 0; i < Tiles * together; ++i) {
        const float* const own = values + 8 * (i / together * line + first + i % together);
        multiply_add_tf32(sums[i % together], weights[i / together], own[0], own[line]);
      }
#pragma unroll
      for (int i = 0; i < 4 * together; ++i) results_[first + i / 4][i % 4] += sums[i / 4][i % 4];
    }
  }

  const AttentionJob& job_;
  RunningSoftmax softmax_;
  unsigned lines_;
  int lane_ = threadIdx.x % warp_threads;
  Sums results_[Size / 8] = {};
  Sums totals_ = {};    ///< For 16 bits. Only its even elements count.
  float2 shares_ = {};  ///< For 32.
};

#endif

template <class Element, int Size, bool Exact = false>
__global__ void __launch_bounds__(sizeof(Element) == 2 ? max_warps * warp_threads
                                                       : min_warps * warp_threads,
                                  Size == 32   ? 3
                                  : Size == 64 ? 2
                                               : 1)
    attention_kernel(const __grid_constant__ AttentionJob job, Divisor query_tiles) {
#if __CUDA_ARCH__ >= 800
  constexpr int pitch = line_pitch(Size, sizeof(Element)),
                lines = tile_lines(Size, sizeof(Element));
  constexpr int tile_bytes = lines * pitch;
  // The queries, then two stages of keys and values.
  extern __shared__ __align__(128) unsigned char memory[];
  const unsigned base = shared_address(memory);
  const int block_lines = blockDim.x / warp_threads * 16,
            warp_line = threadIdx.x / warp_threads * 16;
  const auto stage = [&](int first_key) {
    return block_lines * pitch + first_key / lines % 2 * 2 * tile_bytes;
  };

  int batch = blockIdx.x;
  // Causal queries that come late see the most keys, and so start first.
  const int first_query = (query_tiles.value - 1 - query_tiles.peel(batch)) * block_lines;
  const int head = job.heads.peel(batch);
  grid_dependency_sync();
  const int length = job.length(batch), keys = job.keys_seen(length, first_query + block_lines);
  // A short rest of a long tile is taken 16 keys at a time.
  const auto is_whole = [&](int first) { return lines == 32 || keys - first > lines / 2; };
  const auto load_keys = [&](int first) {
    const int count = is_whole(first) ? lines : (keys - first + 15) / 16 * 16;
    const int shared = job.group.divide(head);
    load_lines<Element, Size>(base + stage(first), job.k, job.k.row(batch, shared, 0), first, count,
                              keys, job.head_size);
    load_lines<Element, Size>(base + stage(first) + tile_bytes, job.v, job.v.row(batch, shared, 0),
                              first, count, keys, job.head_size);
    commit_copies();
  };
  if (keys > 0) {
    load_lines<Element, Size>(base, job.q, job.q.row(batch, head, 0), first_query, block_lines,
                              job.queries, job.head_size);
    load_keys(0);
  }

  Queries<Element, Size, Exact> queries(job, {job, batch, head, first_query + warp_line, length},
                                        base + warp_line * pitch);
  for (int first = 0; first < keys; first += lines) {
    await_copies<0>();
    __syncthreads();
    if (keys - first > lines) load_keys(first + lines);
    if (first_query + warp_line >= job.queries) continue;
    if (is_whole(first)) {
      queries.template attend<lines>(base + stage(first), memory + stage(first) + tile_bytes,
                                     first);
      continue;
    }
#pragma unroll 1
    for (int line = 0; first + line < keys; line += 16) {
      const int at = stage(first) + line * pitch;
      queries.template attend<16>(base + at, memory + at + tile_bytes, first + line);
    }
  }
  queries.finish(job.y.row(batch, head, 0));
#endif
}

int padded_size(bp_element element, std::int64_t head_size) {
  return static_cast<int>(
      power_of_two(std::max<std::int64_t>(head_size, is_half(element) ? 32 : 64)));
}

int shared_bytes_for(bp_element element, int size, int warps) {
  const auto bytes = static_cast<int>(bp_element_size(element));
  return (16 * warps + 4 * tile_lines(size, bytes)) * line_pitch(size, bytes);
}

template <class Element, bool Exact = false>
auto kernel_for(int size) {
  if constexpr (sizeof(Element) == 2) {
    if (size == 32) return attention_kernel<Element, 32>;
  }
  return size == 64    ? attention_kernel<Element, 64, Exact>
         : size == 128 ? attention_kernel<Element, 128, Exact>
                       : attention_kernel<Element, 256, Exact>;
}

}  // namespace

bool has_fused_attention(const Capabilities& gpu, bp_element element, std::int64_t head_size) {
  return gpu.has_async_mma() && compute_element(element) == BP_F32 && head_size % 8 == 0 &&
         head_size <= 256 &&
         shared_bytes_for(element, padded_size(element, head_size), min_warps) <= gpu.shared_bytes;
}

void fused_attention(const Stream& stream, const Softmax& options, const AttentionTensors& x,
                     bool allows_tf32, const Tensor& y) {
  if (favours_wgmma_attention(stream.gpu, x)) return wgmma_attention(stream, options, x, y);
  const Shape& q = x.q.shape;
  const bp_element element = x.q.element;
  // Large blocks read the keys less often, but there must be enough of them to fill the GPU.
  const std::int64_t all_warps = divide_up(q[2], 16), heads = q[0] * q[1];
  const bool is_busy = heads * all_warps >= 2 * max_warps * stream.gpu.multiprocessors &&
                       q[3] <= 64 && is_half(element);
  const auto warps = static_cast<int>(std::max<std::int64_t>(
      divide_up(all_warps, divide_up(all_warps, is_busy ? max_warps : min_warps)), min_warps));
  const std::int64_t query_tiles = divide_up(all_warps, warps);
  const int size = padded_size(element, q[3]);
  const auto kernel = element == BP_F16    ? kernel_for<__half>(size)
                      : element == BP_BF16 ? kernel_for<__nv_bfloat16>(size)
                      : allows_tf32        ? kernel_for<float>(size)
                                           : kernel_for<float, true>(size);
  launch(stream,
         {dim3(heads * query_tiles), dim3(warps * warp_threads),
          static_cast<unsigned>(shared_bytes_for(element, size, warps))},
         kernel, AttentionJob(options, x, y), Divisor(query_tiles));
}

}  // namespace backplane::cuda::kernels
