// Attention for a few queries, in float32 arithmetic. Some neighbouring lanes share a key.
#include "kernels/decoding_attention.cuh"

namespace backplane::cuda::kernels {
namespace {

constexpr int shared_rows = 4;
constexpr int lane_columns = 8;
/// The loads of this many keys and values are on their way at once, in each lane.
constexpr int keys_in_flight = 4;

__host__ __device__ constexpr int decoding_warps(int rows) { return rows == 1 ? 16 : 8; }

template <class Stored, int Rows>
__global__ void __launch_bounds__(decoding_warps(Rows) * warp_threads)
    decoding_kernel(const __grid_constant__ DecodingJob job) {
  using Columns = Pack<float, lane_columns>;
  using Cached = Pack<Stored, lane_columns>;
  constexpr int warps = decoding_warps(Rows);
  extern __shared__ float of_warps[];

  const QueryTile tile(job);
  const int batch = tile.batch, key_head = tile.key_head;
  const auto query = [&](int i) { return tile.query(job, i); };
  const int lane = threadIdx.x % warp_threads, slots = blockDim.x / job.key_lanes;
  const int slot = threadIdx.x / job.key_lanes, own_column = lane % job.key_lanes * lane_columns;
  const bool has_columns = own_column < job.head_size;
  const int column = has_columns ? own_column : 0;
  const Stored* const keys = job.k.elements.as<Stored>() + job.k.row(batch, key_head, 0) + column;
  const Stored* const values = job.v.elements.as<Stored>() + job.v.row(batch, key_head, 0) + column;

  grid_dependency_sync();
  const int length = job.lengths.clamped(batch, 0, job.capacity);
  Columns q[Rows], sums[Rows];
  float tops[Rows], totals[Rows];
  int ends[Rows], last = 0;
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
    q[i] = job.q.elements.load_pack<float, lane_columns>(query(i).in(job.q) + column);
    sums[i] = Columns::filled(0);
    tops[i] = -INFINITY;
    totals[i] = 0;
    ends[i] = tile.seen_by(job, i, length);
    last = max(last, ends[i]);
  }
  const int share = (last + job.splits - 1) / job.splits;
  const int begin = blockIdx.y * share, end = min(begin + share, last);

#pragma unroll 1
  for (int first = begin; first < end; first += slots * keys_in_flight) {
    Cached k[keys_in_flight], v[keys_in_flight];
#pragma unroll
    for (int j = 0; j < keys_in_flight; ++j) {
      const int key = min(first + j * slots + slot, end - 1);
      k[j] = read_whole<Cached>(keys + key * job.k.strides[2]);
      v[j] = read_whole<Cached>(values + key * job.v.strides[2]);
    }
    float scores[Rows][keys_in_flight];
#pragma unroll
    for (int j = 0; j < keys_in_flight; ++j) {
      const Columns wide = convert<float>(k[j]);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        float dot = 0;
#pragma unroll
        for (int c = 0; c < lane_columns; ++c) dot += q[i][c] * wide[c];
        scores[i][j] = has_columns ? dot : 0;
      }
    }
#pragma unroll 1
    for (int distance = job.key_lanes / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int n = 0; n < Rows * keys_in_flight; ++n) {
        float& score = scores[n / keys_in_flight][n % keys_in_flight];
        score += __shfl_xor_sync(all_lanes, score, distance);
      }
    }
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      float top = tops[i];
#pragma unroll
      for (int j = 0; j < keys_in_flight; ++j) {
        const int key = first + j * slots + slot;
        float& score = scores[i][j];
        score *= job.scale;
        if (job.mask.elements && key < end) {
          const auto at = [&](const Heads& in) { return query(i).in(in) + key * in.strides[3]; };
          if (job.visible.elements && job.visible.elements.as<std::uint8_t>()[at(job.visible)] == 0)
            score = 0;
          score += job.mask.elements.load<float>(at(job.mask));
        }
        if (key >= min(end, ends[i])) score = -INFINITY;
        top = fmaxf(top, score);
      }
      const float factor = fade(tops[i], top);
      tops[i] = top;
      totals[i] *= factor;
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) sums[i][c] *= factor;
    }
#pragma unroll
    for (int j = 0; j < keys_in_flight; ++j) {
      const Columns wide = convert<float>(v[j]);
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const float weight = fade(scores[i][j], tops[i]);
        totals[i] += weight;
#pragma unroll
        for (int c = 0; c < lane_columns; ++c) sums[i][c] += weight * wide[c];
      }
    }
  }

  const int pitch = job.head_size + partial_extras;
#pragma unroll
  for (int i = 0; i < Rows; ++i) {
#pragma unroll 1
    for (int distance = job.key_lanes; distance < warp_threads; distance *= 2) {
      const auto other = [&](float value) { return __shfl_xor_sync(all_lanes, value, distance); };
      const float top = fmaxf(tops[i], other(tops[i])), factor = fade(tops[i], top);
      tops[i] = top;
      totals[i] *= factor;
      totals[i] += other(totals[i]);
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) {
        sums[i][c] *= factor;
        sums[i][c] += other(sums[i][c]);
      }
    }
    float* const partial = of_warps + (i * warps + threadIdx.x / warp_threads) * pitch;
    if (lane < job.key_lanes && has_columns) {
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) partial[column + c] = sums[i][c];
    }
    if (lane == 0) {
      partial[job.head_size] = tops[i];
      partial[job.head_size + 1] = totals[i];
    }
  }
  merge_warps(job, tile, of_warps);
}

/// A block takes a query, and a thread a column.
__global__ void merge_splits_kernel(const __grid_constant__ DecodingJob job) {
  int batch = blockIdx.y;
  const int key_head = job.key_heads.peel(batch);
  const Query query(job, batch, key_head, blockIdx.x);
  grid_dependency_sync();
  float sum, top, total;
  merge(job.partials + query.number(job) * job.splits * (job.head_size + partial_extras),
        job.splits, job.head_size, threadIdx.x, sum, top, total);
  finish(job, query, threadIdx.x, sum, total);
}

template <int Rows>
auto decoding_kernel_for(bp_element element) {
  if (element == BP_F32) return decoding_kernel<float, Rows>;
  return element == BP_F16 ? decoding_kernel<__half, Rows> : decoding_kernel<__nv_bfloat16, Rows>;
}

}  // namespace

constexpr std::int64_t max_tensor_core_head_size = 128;

KeySplit::KeySplit(const Capabilities& gpu, const Shape& q, const Shape& k,
                   bool may_use_tensor_cores)
    : uses_tensor_cores(may_use_tensor_cores && gpu.has_async_mma() &&
                        k[3] <= max_tensor_core_head_size) {
  // Up to here, a block goes through all keys in less time than a second launch takes.
  constexpr std::int64_t max_unsplit = 1 << 15, min_split = 1 << 14;
  const std::int64_t queries = q[0] * q[1] * q[2], sharing = q[1] / k[1] * q[2];
  const bool is_short = k[2] * k[3] <= max_unsplit, is_idle = queries <= gpu.multiprocessors;
  rows = sharing == 1 || (is_short && is_idle) ? 1
         : uses_tensor_cores                   ? tensor_core_rows
                                               : shared_rows;
  const std::int64_t blocks = k[0] * k[1] * divide_up(sharing, rows);
  splits = is_short ? 1
                    : static_cast<int>(std::clamp<std::int64_t>(gpu.multiprocessors / blocks, 1,
                                                                k[2] * k[3] / min_split));
  warps = uses_tensor_cores ? (blocks <= gpu.multiprocessors ? 16 : 8) : decoding_warps(rows);
}

std::int64_t KeySplit::workspace_bytes(const Shape& q) const {
  const std::int64_t floats = q[0] * q[1] * q[2] * splits * (q[3] + partial_extras);
  return splits == 1 ? 0 : floats * static_cast<std::int64_t>(sizeof(float));
}

void decoding_attention(const Stream& stream, const Softmax& options, const KeySplit& split,
                        const AttentionTensors& x, const Tensor& y, void* workspace) {
  const Shape &q = x.q.shape, &k = x.k.shape;
  const std::int64_t group = q[1] / k[1], tiles = divide_up(group * q[2], split.rows);
  const DecodingJob job{x.q,
                        x.k,
                        x.v,
                        x.mask,
                        x.visible,
                        x.lengths,
                        y,
                        static_cast<float*>(workspace),
                        tiles,
                        k[1],
                        q[2],
                        q[3],
                        split.rows,
                        static_cast<int>(group),
                        static_cast<int>(k[2]),
                        static_cast<int>(q[3]),
                        static_cast<int>(power_of_two(q[3] / lane_columns)),
                        split.splits,
                        static_cast<float>(options.scale),
                        options.causal,
                        options.zeros};
  const int warps = split.warps;
  const Grid grid{
      dim3(k[0] * k[1] * tiles, split.splits), dim3(warps * warp_threads),
      static_cast<unsigned>(split.rows * warps * (q[3] + partial_extras) * sizeof(float))};
  if (split.uses_tensor_cores) {
    launch_on_tensor_cores(stream, grid, job);
  } else {
    launch(stream, grid,
           split.rows == 1 ? decoding_kernel_for<1>(x.k.element)
                           : decoding_kernel_for<shared_rows>(x.k.element),
           job);
  }
  if (split.splits == 1) return;
  launch(stream, {dim3(group * q[2], k[0] * k[1]), dim3(q[3])}, merge_splits_kernel, job);
}

}  // namespace backplane::cuda::kernels
