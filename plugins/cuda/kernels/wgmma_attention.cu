// Fused attention on Hopper. Two warpgroups take 64 queries each, and take turns at the tensor
// cores, so that one computes its softmax while the other multiplies.
#include "kernels/attention.cuh"
#include "kernels/wgmma.cuh"

namespace backplane::cuda::kernels {
namespace {

constexpr int block_queries = 2 * band_rows;
constexpr int line_elements = line_bytes / 2;

/// How a block uses its shared memory, for heads of up to `size`.
struct Stages {
  int keys;  ///< In a tile.
  int of_queries, of_keys;
  int query_bytes, key_bytes;

  __host__ __device__ constexpr explicit Stages(int size)
      : keys(size == 256 ? 64 : 128),
        of_queries(size == 256 ? 1 : 2),
        of_keys(size == 64 ? 4 : 2),
        query_bytes(block_queries * size * 2),
        key_bytes(keys * size * 2) {}

  __host__ __device__ constexpr int bytes() const {
    return of_queries * query_bytes + 2 * of_keys * key_bytes;
  }
};

struct WgmmaAttentionJob {
  CUtensorMap q, k, v;
  AttentionJob attention;
  /// A task's number counts through these two, and then through the remaining heads.
  Divisor inner_heads, of_head;
  int tasks, query_tiles;
  bool is_paired;  ///< Whether a number stands for a long causal task, and then for a short one.
};

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

/// A tile of queries of one head.
struct Task {
  int batch, head, first_query, length, steps;
};

/// Causal tasks get shorter with their numbers, so the blocks take them back and forth.
template <class Visitor>
__device__ void each_task(const WgmmaAttentionJob& job, int tile_keys, Visitor visitor) {
  for (int turn = 0;; ++turn) {
    const int round = job.is_paired ? turn / 2 : turn;
    int number = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (number >= job.tasks) return;
    Task task;
    task.batch = job.inner_heads.peel(number);
    const int early = job.of_head.peel(number), late = job.query_tiles - 1 - early;
    const bool is_second = job.is_paired && turn % 2 == 1;
    if (is_second && early == late) continue;
    task.first_query = (is_second ? early : late) * block_queries;
    task.batch += number * job.inner_heads.value;
    task.head = job.attention.heads.peel(task.batch);
    task.length = job.attention.length(task.batch);
    const int keys = job.attention.keys_seen(task.length, task.first_query + block_queries);
    task.steps = max(keys - 1, 0) / tile_keys + 1;
    visitor(task);
  }
}

template <int Size>
struct Rings {
  unsigned char* memory;
  Ring q, k, v;

  __device__ explicit Rings(unsigned char* tiles)
      : memory(tiles),
        q(barrier(0), Stages(Size).of_queries),
        k(barrier(2), Stages(Size).of_keys),
        v(barrier(6), Stages(Size).of_keys) {}

  __device__ unsigned barrier(int index) const {
    return shared_address(memory) + Stages(Size).bytes() + index * Ring::barrier_bytes;
  }
  __device__ unsigned char* queries() const {
    return memory + q.stage() * Stages(Size).query_bytes;
  }
  __device__ unsigned char* keys() const { return after_queries(k.stage()); }
  __device__ unsigned char* values() const {
    return after_queries(Stages(Size).of_keys + v.stage());
  }
  __device__ unsigned char* after_queries(int tile) const {
    constexpr Stages stages(Size);
    return memory + stages.of_queries * stages.query_bytes + tile * stages.key_bytes;
  }
};

template <int Size>
__device__ void produce_heads(const WgmmaAttentionJob& job, Rings<Size> rings) {
  constexpr Stages stages(Size);
  each_task(job, stages.keys, [&](const Task& task) {
    // A tile is one box for each 64 elements of the head.
    const auto load = [&](const CUtensorMap& map, Ring& ring, unsigned char* tile, int bytes,
                          int first, int head) {
      const unsigned barrier = ring.acquire(bytes);
#pragma unroll
      for (int column = 0; column < Size; column += line_elements) {
        BoxLoad{map, shared_address(tile) + column * (bytes / Size), barrier}.tile(
            column, first, head, task.batch);
      }
      ring.advance();
    };
    const int shared = job.attention.group.divide(task.head);
    load(job.q, rings.q, rings.queries(), stages.query_bytes, task.first_query, task.head);
    // In the order of their use, in which the values lag by a step.
    for (int step = 0; step <= task.steps; ++step) {
      if (step < task.steps)
        load(job.k, rings.k, rings.keys(), stages.key_bytes, step * stages.keys, shared);
      if (step > 0)
        load(job.v, rings.v, rings.values(), stages.key_bytes, (step - 1) * stages.keys, shared);
    }
  });
}

template <class Half, int Size, bool Masked>
class WarpgroupQueries {
 public:
  __device__ WarpgroupQueries(const AttentionJob& job, Rings<Size>& rings, const Task& task,
                              int consumer)
      : job_(job),
        rings_(rings),
        task_(task),
        consumer_(consumer),
        softmax_(job, task.batch, task.head,
                 task.first_query + (threadIdx.x / warp_threads - 4) * 16, task.length) {}

  __device__ void run() {
    rings_.q.await_full();
    rings_.k.await_full();
    start_scores();
    await_wgmma<0>();
    weigh(0);
    round_weights();
    if (task_.steps > 1) rings_.k.await_full();
#pragma unroll 1
    for (int step = 1; step < task_.steps; ++step) {
      rings_.v.await_full();
      await_turn(consumer_);
      start_scores();
      start_results();
      pass_turn(consumer_);
      await_wgmma<1>();
      const float2 fades = weigh(step);
      // A branch here also keeps the compiler from waiting for the results before the softmax.
      pin(scores_);
      if (step + 1 < task_.steps) rings_.k.await_full();
      finish_results();
      RunningSoftmax::fade(results_, fades);
      round_weights();
    }
    next(rings_.q);
    rings_.v.await_full();
    clear_values_from(task_.length - (task_.steps - 1) * keys);
    start_results();
    finish_results();
    softmax_.normalize<Half>(results_, RunningSoftmax::whole(totals_));
    store_results<Half>(job_, softmax_, results_, job_.y.row(task_.batch, task_.head, 0));
  }

 private:
  static constexpr int keys = Stages(Size).keys;

  __device__ static void next(Ring& ring) {
    ring.release(ring.stage());
    ring.advance();
  }

  __device__ void start_scores() {
    const TileDescriptor q(shared_address(rings_.queries()) + consumer_ * band_rows * line_bytes),
        k(shared_address(rings_.keys()));
    begin_wgmma();
#pragma unroll
    for (int bytes = 0; bytes < 2 * Size; bytes += 32) {
      const int box = bytes / line_bytes * line_bytes, within = bytes % line_bytes;
      wgmma<Half>(scores_, q.at(box * block_queries + within), k.at(box * keys + within), bytes);
    }
    commit_wgmma();
  }

  __device__ float2 weigh(int step) {
    pin(scores_);
    next(rings_.k);
    const float2 fades = softmax_.weigh<Masked>(scores_, step * keys);
    RunningSoftmax::add_up(totals_, fades, scores_);
    return fades;
  }

  __device__ void round_weights() {
#pragma unroll
    for (int j = 0; j < keys / 16; ++j) {
      weights_[j] = as_fragments<Half>(scores_[2 * j], scores_[2 * j + 1]);
#pragma unroll
      for (unsigned& pair : weights_[j].of) asm volatile("" : "+r"(pair)::"memory");
    }
    pin(results_);
  }

  __device__ void start_results() {
    const TileDescriptor v(shared_address(rings_.values()), keys * line_bytes);
    begin_wgmma();
#pragma unroll
    for (int j = 0; j < keys / 16; ++j)
      wgmma_transposed<Half>(results_, weights_[j], v.at(16 * j * line_bytes));
    commit_wgmma();
  }

  __device__ void finish_results() {
    await_wgmma<0>();
    pin(results_);
    next(rings_.v);
  }

  /// A cache may hold NaN past its length, which a weight of zero would not hide. Both warpgroups
  /// write the same zeros.
  __device__ void clear_values_from(int first) const {
    if (!job_.lengths.elements || first >= keys) return;
    auto* const packs = reinterpret_cast<uint4*>(rings_.values());
    for (int pack = first * 8 + threadIdx.x % warpgroup_threads; pack < keys * 8;
         pack += warpgroup_threads) {
#pragma unroll
      for (int box = 0; box < Size / line_elements; ++box) packs[box * keys * 8 + pack] = {};
    }
    publish_writes(consumer_);
  }

  const AttentionJob& job_;
  Rings<Size>& rings_;
  const Task& task_;
  int consumer_;
  RunningSoftmax softmax_;
  Sums scores_[keys / 8];
  Fragments weights_[keys / 16];
  Sums results_[Size / 8] = {};
  float2 totals_ = {};
};

#endif

template <class Half, int Size, bool Masked>
__global__ void __launch_bounds__(wgmma_block_threads, 1)
    wgmma_attention_kernel(const __grid_constant__ WgmmaAttentionJob job) {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(128) unsigned char memory[];
  Rings<Size> rings(aligned_tiles(memory));
  if (threadIdx.x == 0) {
    prefetch_map(job.q);
    prefetch_map(job.k);
    prefetch_map(job.v);
    rings.q.initialize(8);
    rings.k.initialize(8);
    rings.v.initialize(8);
  }
  __syncthreads();
  grid_dependency_sync();
  if (const int warpgroup = warpgroup_index(); warpgroup == 0) {
    give_up_registers();
    if (threadIdx.x == 0) produce_heads(job, rings);
  } else {
    take_registers();
    const int consumer = warpgroup - 1;
    if (consumer == 1) pass_turn(consumer);
    each_task(job, Stages(Size).keys, [&](const Task& task) {
      WarpgroupQueries<Half, Size, Masked>(job.attention, rings, task, consumer).run();
    });
    if (consumer == 0) await_turn(consumer);
  }
#endif
}

int size_for(std::int64_t head_size) { return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256; }

template <class Half>
auto kernel_for(int size, bool is_masked) {
  if (is_masked) return wgmma_attention_kernel<Half, 64, true>;
  return size == 64    ? wgmma_attention_kernel<Half, 64, false>
         : size == 128 ? wgmma_attention_kernel<Half, 128, false>
                       : wgmma_attention_kernel<Half, 256, false>;
}

bool has_positive_strides(const Layout& heads) {
  for (std::size_t axis = 0; axis < heads.rank(); ++axis) {
    if (heads.shape[axis] > 1 && heads.strides[axis] <= 0) return false;
  }
  return true;
}

}  // namespace

bool favours_wgmma_attention(const Capabilities& gpu, const AttentionTensors& x) {
  const Shape& q = x.q.shape;
  if (!gpu.has_wgmma || !is_half(x.q.element) || ((x.mask || x.visible) && q[3] > 64) ||
      !has_positive_strides(x.q) || !has_positive_strides(x.k) || !has_positive_strides(x.v)) {
    return false;
  }
  const std::int64_t tasks = q[0] * q[1] * divide_up(q[2], block_queries);
  return q[2] > band_rows && x.k.shape[2] > band_rows && q[3] > 32 &&
         (3 * tasks >= gpu.multiprocessors || x.k.shape[2] > 512);
}

void wgmma_attention(const Stream& stream, const Softmax& options, const AttentionTensors& x,
                     const Tensor& y) {
  const Shape& q = x.q.shape;
  const int size = size_for(q[3]);
  const Stages stages(size);
  const std::int64_t heads = q[0] * q[1], query_tiles = divide_up(q[2], block_queries);
  // Causal heads go side by side if the cache holds all their keys and values. Otherwise they
  // follow each other, in pairs of tasks that are all alike.
  const bool is_paired = options.causal && 4 * x.k.count() > stream.gpu.l2_bytes / 2 &&
                         heads * query_tiles > 2 * stream.gpu.multiprocessors;
  const std::int64_t of_head = is_paired ? divide_up(query_tiles, 2) : query_tiles;
  const WgmmaAttentionJob job{tiled_map(x.q, {line_elements, block_queries, 1, 1}),
                              tiled_map(x.k, {line_elements, stages.keys, 1, 1}),
                              tiled_map(x.v, {line_elements, stages.keys, 1, 1}),
                              {options, x, y},
                              options.causal && !is_paired ? heads : 1,
                              of_head,
                              static_cast<int>(heads * of_head),
                              static_cast<int>(query_tiles),
                              is_paired};
  const Grid grid{dim3(std::min(job.tasks, stream.gpu.multiprocessors)), dim3(wgmma_block_threads),
                  static_cast<unsigned>(stages.bytes() + ring_overhead_bytes)};
  with_half_type(x.q.element, [&](auto zero) {
    launch(stream, grid, kernel_for<decltype(zero)>(size, x.mask || x.visible), job);
  });
}

}  // namespace backplane::cuda::kernels
