// Hopper's own instructions. A block has one warpgroup that has TMA fill a ring of stages in shared
// memory, and two that multiply from there with wgmma. They exist only in code for sm_90a.
#pragma once

#include <boost/preprocessor/control/expr_if.hpp>
#include <boost/preprocessor/repetition/enum.hpp>

#include "kernels/tensor_cores.cuh"
#include "kernels/tensor_map.hpp"

namespace backplane::cuda::kernels {

inline constexpr int warpgroup_threads = 128;
inline constexpr int wgmma_block_threads = 3 * warpgroup_threads;
/// A warpgroup's instruction has this many rows.
inline constexpr int band_rows = 64;
/// The swizzle repeats after eight lines, so tiles start on a multiple of this.
inline constexpr int tile_alignment = 8 * line_bytes;
/// What a block needs besides its tiles, to align them and for its barriers.
inline constexpr int ring_overhead_bytes = tile_alignment + 256;

#if defined(__CUDA_ARCH_FEAT_SM90_ALL)

__device__ inline unsigned char* aligned_tiles(unsigned char* shared) {
  return shared + (0 - shared_address(shared)) % tile_alignment;
}

/// 0 for the producer. The compiler can tell that it is the same for a whole warp.
__device__ inline int warpgroup_index() {
  return __shfl_sync(all_lanes, threadIdx.x / warpgroup_threads, 0);
}

__device__ inline void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

/// The two consumers hand a turn back and forth.
__device__ inline void await_turn(int consumer) {
  asm volatile("bar.sync %0, 256;" ::"r"(1 + consumer) : "memory");
}
__device__ inline void pass_turn(int consumer) {
  asm volatile("bar.arrive %0, 256;" ::"r"(2 - consumer) : "memory");
}
__device__ inline void sync_warpgroup(int consumer) {
  asm volatile("bar.sync %0, 128;" ::"r"(3 + consumer) : "memory");
}
/// Lets wgmma see what the consumer's own threads have written to shared memory.
__device__ inline void publish_writes(int consumer) {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  sync_warpgroup(consumer);
}

/// One side's place in a ring of stages. Each has a barrier for being full, and one for being
/// empty.
class Ring {
 public:
  static constexpr int barrier_bytes = 16;  ///< For each stage.

  __device__ Ring(unsigned barriers, int stages) : barriers_(barriers), stages_(stages) {}

  /// One thread calls it, before the block synchronizes.
  __device__ void initialize(int consuming_warps) const {
    for (int stage = 0; stage < stages_; ++stage) {
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(full(stage)));
      asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(empty(stage)),
                   "r"(consuming_warps));
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

  __device__ int stage() const { return stage_; }
  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    lap_ ^= 1;
  }
  __device__ void skip(int count) {
    for (stage_ += count; stage_ >= stages_; stage_ -= stages_) lap_ ^= 1;
  }

  /// Waits until the stage is free, and gives the barrier for loads of that many bytes.
  __device__ unsigned acquire(int bytes) const {
    wait(empty(stage_), lap_ ^ 1);
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full(stage_)),
                 "r"(bytes)
                 : "memory");
    return full(stage_);
  }
  __device__ void await_full() const { wait(full(stage_), lap_); }
  /// Each consuming warp calls it.
  __device__ void release(int stage) const {
    if (threadIdx.x % warp_threads != 0) return;
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty(stage)) : "memory");
  }

 private:
  __device__ unsigned full(int stage) const { return barriers_ + stage * barrier_bytes; }
  __device__ unsigned empty(int stage) const { return full(stage) + 8; }
  __device__ static void wait(unsigned barrier, int parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
        "@!done bra again; }" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }

  unsigned barriers_;
  int stages_, stage_ = 0, lap_ = 0;
};

__device__ inline void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// A load of a box, at coordinates from the innermost axis on.
struct BoxLoad {
  const CUtensorMap& map;
  unsigned target, barrier;

#define BACKPLANE_LOAD_BOX(rank, mode, coordinates, offsets, ...)                        \
  asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode               \
               ".mbarrier::complete_tx::bytes [%0], [%1, " coordinates "], [%2]" offsets \
               ";" ::"r"(target),                                                        \
               "l"(&map), "r"(barrier), __VA_ARGS__                                      \
               : "memory")

  __device__ void tile(int a, int b) const {
    BACKPLANE_LOAD_BOX("2d", "", "{%3, %4}", "", "r"(a), "r"(b));
  }
  __device__ void tile(int a, int b, int c, int d) const {
    BACKPLANE_LOAD_BOX("4d", "", "{%3, %4, %5, %6}", "", "r"(a), "r"(b), "r"(c), "r"(d));
  }
  __device__ void tile(int a, int b, int c, int d, int e) const {
    BACKPLANE_LOAD_BOX("5d", "", "{%3, %4, %5, %6, %7}", "", "r"(a), "r"(b), "r"(c), "r"(d),
                       "r"(e));
  }
  /// Of the corner and the offset, only the first `axes` count.
  __device__ void im2col(int axes, int channel, int3 corner, int image, ushort3 offset) const {
    if (axes == 1) {
      BACKPLANE_LOAD_BOX("3d", ".im2col", "{%3, %4, %5}", ", {%6}", "r"(channel), "r"(corner.x),
                         "r"(image), "h"(offset.x));
    } else if (axes == 2) {
      BACKPLANE_LOAD_BOX("4d", ".im2col", "{%3, %4, %5, %6}", ", {%7, %8}", "r"(channel),
                         "r"(corner.x), "r"(corner.y), "r"(image), "h"(offset.x), "h"(offset.y));
    } else {
      BACKPLANE_LOAD_BOX("5d", ".im2col", "{%3, %4, %5, %6, %7}", ", {%8, %9, %10}", "r"(channel),
                         "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(image), "h"(offset.x),
                         "h"(offset.y), "h"(offset.z));
    }
  }
#undef BACKPLANE_LOAD_BOX
};

/// A tile of swizzled lines, as wgmma takes it. One that is read transposed may be several such
/// tiles wide, which lie `tile_pitch` bytes apart.
class TileDescriptor {
 public:
  __device__ explicit TileDescriptor(unsigned address, unsigned tile_pitch = 16,
                                     unsigned line = line_bytes)
      : low_(address % (1U << 18) / 16 | tile_pitch / 16 << 16),
        high_((3 - line / 64) << 30 | 8 * line / 16) {}

  __device__ Unsigned at(int bytes) const { return Unsigned{high_} << 32 | (low_ + bytes / 16); }

 private:
  unsigned low_, high_;  ///< The second has the kind of swizzle, and the pitch of eight lines.
};

/// Comes before the first of a batch of instructions, and after any change to their registers.
__device__ inline void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_wgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int Pending>
__device__ void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
/// Keeps the compiler from moving the use of the sums across a wait.
template <int Tiles>
__device__ void pin(Sums (&sums)[Tiles]) {
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4])::"memory");
}
template <int Tiles>
__device__ void pin(int (&sums)[Tiles][4]) {
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) asm volatile("" : "+r"(sums[i / 4][i % 4])::"memory");
}

// An instruction names each of its registers: the sums, then its other operands in turn.
#define BACKPLANE_SUM_NAME(z, i, unused) BOOST_PP_EXPR_IF(i, ", ") "%" #i
#define BACKPLANE_SUM_OPERAND(z, i, constraint) constraint(sums[(i) / 4][(i) % 4])
#define BACKPLANE_WGMMA_ON(constraint, n, count, adds, shape_and_types, operands, options, ...) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %" #count                                  \
               ", 0; "                                                                          \
               "wgmma.mma_async.sync.aligned.m64n" #n shape_and_types " {" BOOST_PP_REPEAT(     \
                   count, BACKPLANE_SUM_NAME, ~) "}, " operands ", adds" options "; }"          \
               : BOOST_PP_ENUM(count, BACKPLANE_SUM_OPERAND, constraint)                        \
               : "r"(adds), __VA_ARGS__)
#define BACKPLANE_WGMMA(...) BACKPLANE_WGMMA_ON("+f", __VA_ARGS__)

/// Defines the products of 64 rows and n columns, in which each warp has 16 rows as Sums.
/// `wgmma` takes 32 bytes of each line of both tiles, and with `adds` keeps the old sums. Float is
/// TF32, and bytes are multiplied by int8. `wgmma_transposed` adds 16 columns from registers times
/// 16 lines of a tile.
#define BACKPLANE_DEFINE_WGMMA(n, count, a0, a1, a2, a3, a4)                                     \
  template <class Element>                                                                       \
  __device__ void wgmma(Sums(&sums)[(n) / 8], Unsigned a, Unsigned b, int adds) {                \
    if constexpr (std::is_same_v<Element, __half>) {                                             \
      BACKPLANE_WGMMA(n, count, adds, "k16.f32.f16.f16", a0 ", " a1, ", 1, 1, 0, 0", "l"(a),     \
                      "l"(b));                                                                   \
    } else if constexpr (std::is_same_v<Element, __nv_bfloat16>) {                               \
      BACKPLANE_WGMMA(n, count, adds, "k16.f32.bf16.bf16", a0 ", " a1, ", 1, 1, 0, 0", "l"(a),   \
                      "l"(b));                                                                   \
    } else {                                                                                     \
      BACKPLANE_WGMMA(n, count, adds, "k8.f32.tf32.tf32", a0 ", " a1, ", 1, 1", "l"(a), "l"(b)); \
    }                                                                                            \
  }                                                                                              \
  template <class Byte>                                                                          \
  __device__ void wgmma(int(&sums)[(n) / 8][4], Unsigned a, Unsigned b, int adds) {              \
    if constexpr (std::is_signed_v<Byte>) {                                                      \
      BACKPLANE_WGMMA_ON("+r", n, count, adds, "k32.s32.s8.s8", a0 ", " a1, "", "l"(a), "l"(b)); \
    } else {                                                                                     \
      BACKPLANE_WGMMA_ON("+r", n, count, adds, "k32.s32.u8.s8", a0 ", " a1, "", "l"(a), "l"(b)); \
    }                                                                                            \
  }                                                                                              \
  template <class Half>                                                                          \
  __device__ void wgmma_transposed(Sums(&sums)[(n) / 8], const Fragments& a, Unsigned b) {       \
    if constexpr (std::is_same_v<Half, __half>) {                                                \
      BACKPLANE_WGMMA(n, count, 1, "k16.f32.f16.f16", "{" a0 ", " a1 ", " a2 ", " a3 "}, " a4,   \
                      ", 1, 1, 1", "r"(a.of[0]), "r"(a.of[1]), "r"(a.of[2]), "r"(a.of[3]),       \
                      "l"(b));                                                                   \
    } else {                                                                                     \
      BACKPLANE_WGMMA(n, count, 1, "k16.f32.bf16.bf16", "{" a0 ", " a1 ", " a2 ", " a3 "}, " a4, \
                      ", 1, 1, 1", "r"(a.of[0]), "r"(a.of[1]), "r"(a.of[2]), "r"(a.of[3]),       \
                      "l"(b));                                                                   \
    }                                                                                            \
  }

BACKPLANE_DEFINE_WGMMA(64, 32, "%33", "%34", "%35", "%36", "%37")
BACKPLANE_DEFINE_WGMMA(128, 64, "%65", "%66", "%67", "%68", "%69")
BACKPLANE_DEFINE_WGMMA(192, 96, "%97", "%98", "%99", "%100", "%101")
BACKPLANE_DEFINE_WGMMA(256, 128, "%129", "%130", "%131", "%132", "%133")

#endif

}  // namespace backplane::cuda::kernels
