// Attention with a running softmax, so that scores stay in registers. cuDNN has the like, but
// compiles it anew for each shape, and sequence lengths change from call to call.
#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

/// A block takes this many queries, 16 to a warp, through as many keys at a time.
constexpr int tile_lines = 64;
constexpr int tile_threads = 128;

/// In bytes. The padding keeps eight lines out of each other's banks.
__host__ __device__ constexpr int line_pitch(int head_size) { return (head_size + 8) * 2; }

struct Heads {
  Elements elements;
  int strides[4] = {};

  Heads(const Tensor& tensor) : elements(tensor) {
    std::copy(tensor.strides.begin(), tensor.strides.end(), strides);
  }

  __device__ int start(int batch, int head) const { return batch * strides[0] + head * strides[1]; }
};

struct Job {
  Heads q, k, v, mask, y;
  Divisor query_tiles, heads;
  int queries, keys, head_size;
  float scale;
  bool causal;
};

#if __CUDA_ARCH__ >= 800

/// Starts copying a tile of lines, with zeros past their number and their length.
template <class Half, int Size>
__device__ void load_tile(unsigned target, const Heads& from, int start, int first, int lines,
                          int head_size) {
  constexpr int packs = Size / 8;
  const int column = threadIdx.x % packs * 8;
#pragma unroll
  for (int i = 0; i < tile_lines * packs / tile_threads; ++i) {
    const int line = threadIdx.x / packs + i * (tile_threads / packs);
    copy_async(target + line * line_pitch(Size) + column * 2, from.elements.as<Half>(),
               start + (first + line) * from.strides[2] + column,
               first + line < lines && column < head_size);
  }
}

/// The four lanes that hold one row.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(all_lanes, value, 1));
  return combine(value, __shfl_xor_sync(all_lanes, value, 2));
}

__device__ float fast_exp(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504089F));
  return result;
}

#endif

template <class Half, int Size>
__global__ void __launch_bounds__(tile_threads, Size <= 64 ? 4 : 2)
    attention_kernel(const __grid_constant__ Job job) {
#if __CUDA_ARCH__ >= 800
  constexpr int pitch = line_pitch(Size);
  constexpr int tile_bytes = tile_lines * pitch;
  // The queries, then two stages of keys and values.
  extern __shared__ __align__(128) unsigned char memory[];
  const unsigned base = shared_address(memory);
  const auto keys_of = [base](int tile) { return base + (1 + tile % 2 * 2) * tile_bytes; };

  int batch = blockIdx.x;
  const int first_query = job.query_tiles.peel(batch) * tile_lines;
  const int head = job.heads.peel(batch);
  const int lane = threadIdx.x % warp_threads, warp_line = threadIdx.x / warp_threads * 16;
  const int query = first_query + warp_line + lane / 4;  // And the eighth after it.
  const int keys = job.causal ? min(job.keys, first_query + tile_lines) : job.keys;
  const auto load_keys = [&](int tile) {
    load_tile<Half, Size>(keys_of(tile), job.k, job.k.start(batch, head), tile * tile_lines, keys,
                          job.head_size);
    load_tile<Half, Size>(keys_of(tile) + tile_bytes, job.v, job.v.start(batch, head),
                          tile * tile_lines, keys, job.head_size);
    commit_copies();
  };
  take_turn();
  load_tile<Half, Size>(base, job.q, job.q.start(batch, head), first_query, job.queries,
                        job.head_size);
  load_keys(0);

  Sums results[Size / 8] = {};
  float tops[2] = {-INFINITY, -INFINITY}, totals[2] = {};
  for (int tile = 0; tile * tile_lines < keys; ++tile) {
    const int first_key = tile * tile_lines, keys_left = keys - first_key;
    await_copies<0>();
    __syncthreads();
    if (keys_left > tile_lines) load_keys(tile + 1);
    if (first_query + warp_line >= job.queries) continue;

    Sums scores[tile_lines / 8] = {};
#pragma unroll
    for (int d = 0; d < Size / 16; ++d) {
      const Fragments q =
          load_fragments(base + (warp_line + lane % 16) * pitch + (2 * d + lane / 16) * 16);
#pragma unroll
      for (int j = 0; j < tile_lines / 16; ++j) {
        if (16 * j >= keys_left) break;
        const int line = 16 * j + lane / 16 * 8 + lane % 8;
        const Fragments k =
            load_fragments(keys_of(tile) + line * pitch + (2 * d + lane / 8 % 2) * 16);
        multiply_add<Half>(scores[2 * j], q, k, 0);
        multiply_add<Half>(scores[2 * j + 1], q, k, 1);
      }
    }

    const auto each_score = [&](auto visitor) {
#pragma unroll
      for (int j = 0; j < tile_lines / 8; ++j) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          visitor(scores[j][i], i / 2, first_key + 8 * j + lane % 4 * 2 + i % 2);
        }
      }
    };
    each_score([&](float& score, int, int) { score *= job.scale; });
    if (job.mask.elements) {
      job.mask.elements.visit<float>([&](auto* mask) {
        each_score([&](float& score, int row, int key) {
          score +=
              static_cast<float>(mask[job.mask.start(batch, head) +
                                      min(query + 8 * row, job.queries - 1) * job.mask.strides[2] +
                                      min(key, keys - 1) * job.mask.strides[3]]);
        });
      });
    }
    if (keys_left < tile_lines || (job.causal && first_key >= first_query)) {
      each_score([&](float& score, int row, int key) {
        if (key >= keys || (job.causal && key > query + 8 * row)) score = -INFINITY;
      });
    }

    float shifts[2] = {tops[0], tops[1]};
    each_score([&](float& score, int row, int) { shifts[row] = fmaxf(shifts[row], score); });
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float top = across_row(shifts[row], [](float a, float b) { return fmaxf(a, b); });
      shifts[row] = top == -INFINITY ? 0 : top;
      const float fade = fast_exp(tops[row] - shifts[row]);
      tops[row] = top;
      totals[row] *= fade;
#pragma unroll
      for (Sums& sums : results) {
        sums[2 * row] *= fade;
        sums[2 * row + 1] *= fade;
      }
    }
    each_score([&](float& score, int row, int) {
      score = fast_exp(score - shifts[row]);
      totals[row] += score;
    });

#pragma unroll
    for (int j = 0; j < tile_lines / 16; ++j) {
      if (16 * j >= keys_left) break;
      const Sums &left = scores[2 * j], &right = scores[2 * j + 1];
      const Fragments weights{{pair_of<Half>(left[0], left[1]), pair_of<Half>(left[2], left[3]),
                               pair_of<Half>(right[0], right[1]),
                               pair_of<Half>(right[2], right[3])}};
#pragma unroll
      for (int d = 0; d < Size / 16; ++d) {
        const Fragments v = load_transposed_fragments(
            keys_of(tile) + tile_bytes + (16 * j + lane % 16) * pitch + (2 * d + lane / 16) * 16);
        multiply_add<Half>(results[2 * d], weights, v, 0);
        multiply_add<Half>(results[2 * d + 1], weights, v, 1);
      }
    }
  }

  // The results pass through the place of the warp's queries, to be stored as whole vectors.
  unsigned char* const lines = memory + warp_line * pitch;
  __syncwarp();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float total = across_row(totals[row], [](float a, float b) { return a + b; });
    const float factor = total == 0 ? 0 : 1 / total;
#pragma unroll
    for (int d = 0; d < Size / 8; ++d) {
      *reinterpret_cast<unsigned*>(lines + (lane / 4 + 8 * row) * pitch + d * 16 + lane % 4 * 4) =
          pair_of<Half>(results[d][2 * row] * factor, results[d][2 * row + 1] * factor);
    }
  }
  __syncwarp();
#pragma unroll
  for (int pack = lane; pack < 16 * Size / 8; pack += warp_threads) {
    const int line = pack / (Size / 8), column = pack % (Size / 8) * 8;
    const int row = first_query + warp_line + line;
    if (row >= job.queries || column >= job.head_size) continue;
    write_whole(
        job.y.elements.as<Half>() + job.y.start(batch, head) + row * job.y.strides[2] + column,
        read_whole<uint4>(lines + line * pitch + column * 2));
  }
#endif
}

}  // namespace

void fused_attention(const Stream& stream, float scale, bool causal, const Tensor& q,
                     const Tensor& k, const Tensor& v, const Tensor& mask, const Tensor& y) {
  const std::int64_t query_tiles = divide_up(q.shape[2], tile_lines);
  const Job job{q,
                k,
                v,
                mask,
                y,
                query_tiles,
                q.shape[1],
                static_cast<int>(q.shape[2]),
                static_cast<int>(k.shape[2]),
                static_cast<int>(q.shape[3]),
                scale,
                causal};
  const int size = std::max(32, static_cast<int>(power_of_two(job.head_size)));
  const Grid grid{dim3(q.shape[0] * q.shape[1] * query_tiles), tile_threads,
                  static_cast<unsigned>(5 * tile_lines * line_pitch(size))};
  with_half_type(q.element, [&](auto zero) {
    using Half = decltype(zero);
    const auto kernel = size == 32   ? attention_kernel<Half, 32>
                        : size == 64 ? attention_kernel<Half, 64>
                                     : attention_kernel<Half, 128>;
    launch(stream, grid, kernel, job);
  });
}

}  // namespace backplane::cuda::kernels
