// Shares out rows of floats among teams of threads, which hold them in registers. A row that one
// team cannot hold is cut into parts: one pass summarizes each part, and another finishes it.
#pragma once

#include "kernels/launch.cuh"
#include "kernels/rows.hpp"

namespace backplane::cuda::kernels {

inline constexpr int pack_size = 8;

/// Of a part of a row. For a norm these are its mean, its squared deviations from that, and its
/// length.
struct alignas(16) Summary {
  float centre, spread, count;
};

/// `each` visits the thread's share of the summaries, and `sum` adds across the threads.
template <class Each, class Sum>
__device__ Summary merge_moments(Each each, Sum sum) {
  Summary all{};
  each([&](const Summary& part) {
    all.centre += part.centre * part.count;
    all.count += part.count;
  });
  all.count = sum(all.count);
  all.centre = sum(all.centre) / all.count;
  each([&](const Summary& part) {
    const float offset = part.centre - all.centre;
    all.spread += part.spread + part.count * offset * offset;
  });
  all.spread = sum(all.spread);
  return all;
}

struct RowTeams {
  static constexpr int max_packs = 4, max_values = max_packs * pack_size;  ///< Of one thread.

  int rows, length;
  bool rows_adjacent;
  int members, packs, parts, teams_per_block;

  RowTeams(const Capabilities& gpu, const Layout& x)
      : rows(static_cast<int>(x.count() / x.shape.back())),
        length(static_cast<int>(x.shape.back())),
        rows_adjacent(has_adjacent_rows(x)) {
    // Few rows get more threads, which shortens the wait for each.
    const bool is_busy = x.count() >= std::int64_t{max_values} * 1024 * gpu.multiprocessors;
    std::int64_t wanted = divide_up(length, is_busy ? max_values : pack_size);
    if (rows_adjacent) {
      wanted =
          length > max_values * warp_threads ? 8 : std::min<std::int64_t>(wanted, warp_threads);
    } else if (length > max_values * (rows >= gpu.multiprocessors / 2 ? 1024 : 512)) {
      wanted = block_threads;
    } else {
      const int least = std::min(length % pack_size == 0 ? 8 : warp_threads, (length + 7) / 8);
      wanted = std::clamp<std::int64_t>(wanted, least, 1024);
    }
    members = static_cast<int>(wanted <= warp_threads ? power_of_two(wanted)
                                                      : round_up(wanted, warp_threads));
    packs =
        static_cast<int>(std::min<std::int64_t>(divide_up(length, members * pack_size), max_packs));
    parts = static_cast<int>(divide_up(length, members * max_values));
    teams_per_block = std::max(block_threads / members, rows_adjacent ? warp_threads : 1);
  }

  std::int64_t statistics_bytes() const {
    return std::int64_t{rows} * parts * static_cast<std::int64_t>(sizeof(Summary));
  }
  Grid grid() const {
    return {dim3(divide_up(rows, teams_per_block) * parts), dim3(members * teams_per_block)};
  }
};

enum class RowPass { both, summarize, finish };

struct RowJob : RowTeams {
  Walk<3> starts;  ///< In x, in y, and among all the rows in row-major order.
  Divisor part_of_block, threads_across;
  Elements x, y;
  int x_step, y_step;
  bool is_packed;
  Summary* summaries;
  RowPass pass = RowPass::both;

  RowJob(const Capabilities& gpu, const Tensor& input, const Tensor& output, void* workspace)
      : RowTeams(gpu, input),
        starts(rows_of(input.shape),
               {input.strides, output.strides, dense_strides(rows_of(input.shape))}),
        part_of_block(parts),
        threads_across(rows_adjacent ? teams_per_block : members),
        x(input),
        y(output),
        x_step(static_cast<int>(input.strides.back())),
        y_step(static_cast<int>(output.strides.back())),
        is_packed(length % pack_size == 0 && input.is_aligned() && has_aligned_rows(input) &&
                  output.is_aligned() && has_aligned_rows(output)),
        summaries(static_cast<Summary*>(workspace)) {}
};

/// One thread's view of its team. All threads of a block make the same calls.
class RowTeam {
 public:
  __device__ explicit RowTeam(const RowJob& job) : job_(job) {
    int block = blockIdx.x, major = threadIdx.x;
    part_ = job.part_of_block.peel(block);
    const int minor = job.threads_across.peel(major);
    member_ = job.rows_adjacent ? major : minor;
    const int row = block * job.teams_per_block + (job.rows_adjacent ? minor : major);
    exists_ = row < job.rows;
    at_ = job.starts(exists_ ? row : 0);
    first_ = part_ * job.members * RowTeams::max_values + member_ * (job.is_packed ? pack_size : 1);
  }

  /// Values past the end of the row are `filler`.
  __device__ void load(float filler) {
    job_.x.visit<float>([&](auto* items) {
      using Stored = Pack<std::decay_t<decltype(*items)>, pack_size>;
      // All loads start before the first is needed.
      Stored loaded[RowTeams::max_packs];
      items += at_[0];
      const int last = job_.length - 1, pitch = job_.members * pack_size;
#pragma unroll
      for (int pack = 0; pack < RowTeams::max_packs; ++pack) {
        const int first = first_ + pack * pitch;
        if (pack >= job_.packs) break;
        if (job_.is_packed) {
          loaded[pack] = read_whole<Stored>(items + min(first, job_.length - pack_size));
          continue;
        }
#pragma unroll
        for (int i = 0; i < pack_size; ++i)
          loaded[pack][i] = items[min(first + i * job_.members, last) * job_.x_step];
      }
      const int step = job_.is_packed ? 1 : job_.members;
#pragma unroll
      for (int pack = 0; pack < RowTeams::max_packs; ++pack) {
        if (pack >= job_.packs) break;
        values_[pack] = convert<float>(loaded[pack]);
        const int first = first_ + pack * pitch;
        if (first + (pack_size - 1) * step <= last) continue;
#pragma unroll
        for (int i = 0; i < pack_size; ++i) {
          if (first + i * step > last) values_[pack][i] = filler;
        }
      }
    });
  }

  __device__ void store() {
    if (!exists_) return;
    job_.y.visit<float>([&](auto* items) {
      items += at_[1];
      each_pack([&](Values& values, int first) {
        if (job_.is_packed) {
          if (first < job_.length)
            write_whole(items + first, convert<std::decay_t<decltype(*items)>>(values));
          return;
        }
#pragma unroll
        for (int i = 0; i < pack_size; ++i) {
          const int index = first + i * job_.members;
          if (index < job_.length) items[index * job_.y_step] = values[i];
        }
      });
    });
  }

  template <class Visitor>
  __device__ void each(Visitor visitor) {
    each_pack([&](Values& values, int) {
#pragma unroll
      for (int i = 0; i < pack_size; ++i) visitor(values[i]);
    });
  }

  /// With the elements of an optional vector as long as the row.
  template <class Combine>
  __device__ void combine_with(const float* vector, Combine combine) {
    if (vector == nullptr) return;
    each_pack([&](Values& values, int first) {
      Values others;
      if (job_.is_packed) {
        others = read_whole<Values>(vector + min(first, job_.length - pack_size));
      } else {
#pragma unroll
        for (int i = 0; i < pack_size; ++i)
          others[i] = vector[min(first + i * job_.members, job_.length - 1)];
      }
#pragma unroll
      for (int i = 0; i < pack_size; ++i) values[i] = combine(values[i], others[i]);
    });
  }

  /// Of the team's part, which was loaded with zeros as filler.
  __device__ Summary moments(bool centred) {
    const int whole = job_.members * RowTeams::max_values, step = job_.is_packed ? 1 : job_.members;
    Summary found{0, 0, static_cast<float>(min(whole, job_.length - part_ * whole))};
    if (centred) {
      each([&](float& x) { found.centre += x; });
      found.centre = sum(found.centre) / found.count;
    }
    each_pack([&](Values& values, int first) {
#pragma unroll
      for (int i = 0; i < pack_size; ++i) {
        const float offset = first + i * step < job_.length ? values[i] - found.centre : 0;
        found.spread += offset * offset;
      }
    });
    found.spread = sum(found.spread);
    return found;
  }

  __device__ void summarize(const Summary& summary) const {
    if (exists_ && member_ == 0) job_.summaries[at_[2] * job_.parts + part_] = summary;
  }
  /// The thread's share of those of its row.
  template <class Visitor>
  __device__ void each_summary(Visitor visitor) const {
    for (int part = member_; part < job_.parts; part += job_.members)
      visitor(job_.summaries[at_[2] * job_.parts + part]);
  }

  /// Combines a value from each member, and gives the result to them all.
  template <class Combine>
  __device__ float across(float value, Combine combine) const {
    int pitch = job_.teams_per_block, count = job_.members;
    if (!job_.rows_adjacent) {
      for (int distance = min(count, warp_threads) / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(all_lanes, value, distance));
      pitch = warp_threads;
      count /= warp_threads;
    }
    if (count <= 1) return value;
    __shared__ float shares[1024];
    __syncthreads();
    shares[threadIdx.x] = value;
    __syncthreads();
    const float* const own = shares + threadIdx.x - member_ * (job_.rows_adjacent ? pitch : 1);
    value = own[0];
#pragma unroll 4
    for (int i = 1; i < count; ++i) value = combine(value, own[i * pitch]);
    return value;
  }
  __device__ float sum(float value) const {
    return across(value, [](float a, float b) { return a + b; });
  }

 private:
  using Values = Pack<float, pack_size>;

  /// Gives each pack, with the place of its first value in the row.
  template <class Visitor>
  __device__ void each_pack(Visitor visitor) {
#pragma unroll
    for (int pack = 0; pack < RowTeams::max_packs; ++pack) {
      if (pack < job_.packs) visitor(values_[pack], first_ + pack * job_.members * pack_size);
    }
  }

  const RowJob& job_;
  Walk<3>::Offsets at_;
  int part_, member_, first_;
  bool exists_;
  Values values_[RowTeams::max_packs];
};

}  // namespace backplane::cuda::kernels
