// Rotates a token's heads, and writes them into a KV cache.
#include "kernels/decoder.hpp"
#include "kernels/launch.cuh"
#include "kernels/pending_float.cuh"
#include "kernels/raw_pack.cuh"

namespace backplane::cuda::kernels {
namespace {

struct Move {
  Heads x, cosines, sines, starts, y;
  Divisor half, tokens, heads;
  int batch, width, capacity;
};

struct Moves {
  Move of[max_head_moves];
};

/// A thread takes an element of each half of a row.
__global__ void move_heads_kernel(const __grid_constant__ Moves moves) {
  const Move& move = moves.of[blockIdx.y];
  int batch = thread_index();
  const int low = move.half.peel(batch), token = move.tokens.peel(batch),
            head = move.heads.peel(batch);
  const int high = min(low + move.half.value, move.width - 1);
  const auto places_in = [&](const Heads& in) {
    const int row = in.row(batch, head, token);
    return int2{row + low * in.strides[3], row + high * in.strides[3]};
  };
  const int2 of_x = places_in(move.x), of_cosines = places_in(move.cosines),
             of_sines = places_in(move.sines);
  const bool rotates = static_cast<bool>(move.cosines.elements);
  const int2 of_y = places_in(move.y);
  grid_dependency_sync();
  if (batch >= move.batch) return;
  const PendingFloat a(move.x.elements, of_x.x), b(move.x.elements, of_x.y);
  const PendingFloat cosines[] = {{move.cosines.elements, of_cosines.x, rotates},
                                  {move.cosines.elements, of_cosines.y, rotates}};
  const PendingFloat sines[] = {{move.sines.elements, of_sines.x, rotates},
                                {move.sines.elements, of_sines.y, rotates}};
  const int start =
      move.starts.elements ? move.starts.clamped(batch, -move.tokens.value, move.capacity) : 0;
  if (start + token < 0 || start + token >= move.capacity) return;
  const float first = rotates ? a.get() * cosines[0].get() - b.get() * sines[0].get() : a.get();
  const float second = rotates ? b.get() * cosines[1].get() + a.get() * sines[1].get() : b.get();
  move.y.elements.visit<float>([&](auto* y) {
    y[of_y.x + start * move.y.strides[2]] = first;
    y[of_y.y + start * move.y.strides[2]] = second;
  });
}

/// For many tokens. A thread takes a pack of each half, and `half` counts packs. A token's heads
/// follow each other, since they share their angles.
__global__ void __launch_bounds__(block_threads)
    move_head_packs_kernel(const __grid_constant__ Moves moves) {
  const Move& move = moves.of[blockIdx.y];
  int batch = thread_index();
  const int low = move.half.peel(batch) * RawPack::size, head = move.heads.peel(batch),
            token = move.tokens.peel(batch);
  const auto place = [&](const Heads& in, int side) {
    return in.row(batch, head, token) + low + side * move.width / 2;
  };
  const bool rotates = static_cast<bool>(move.cosines.elements);
  grid_dependency_sync();
  if (batch >= move.batch) return;
  RawPack x[2], cosines[2], sines[2];
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    x[side].load(move.x.elements, place(move.x, side));
    if (!rotates) continue;
    cosines[side].load(move.cosines.elements, place(move.cosines, side));
    sines[side].load(move.sines.elements, place(move.sines, side));
  }
  const int start =
      move.starts.elements ? move.starts.clamped(batch, -move.tokens.value, move.capacity) : 0;
  if (start + token < 0 || start + token >= move.capacity) return;
  const RawPack::Values halves[] = {x[0].values(move.x.elements), x[1].values(move.x.elements)};
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    RawPack::Values y = halves[side];
    if (rotates) {
      const auto cosine = cosines[side].values(move.cosines.elements),
                 sine = sines[side].values(move.sines.elements);
#pragma unroll
      for (int i = 0; i < RawPack::size; ++i)
        y[i] = y[i] * cosine[i] + (side == 0 ? -halves[1][i] : halves[0][i]) * sine[i];
    }
    move.y.elements.store_pack(place(move.y, side) + start * move.y.strides[2], y);
  }
}

bool moves_in_packs(const HeadMove& move) {
  const auto has_packs = [](const Tensor& t) {
    return !t || (t.is_aligned() && has_aligned_rows(t));
  };
  constexpr std::int64_t min_tokens = 32;
  return move.x.shape[0] * move.x.shape[2] >= min_tokens &&
         move.x.shape[3] % (2 * RawPack::size) == 0 && has_packs(move.x) &&
         has_packs(move.cosines) && has_packs(move.sines) && has_packs(move.y);
}

}  // namespace

void move_heads(const Stream& stream, Span<const HeadMove> moves) {
  Moves all{};
  std::int64_t threads = 0;
  const bool in_packs = std::all_of(moves.begin(), moves.end(), moves_in_packs);
  for (std::size_t i = 0; i < moves.size(); ++i) {
    const auto& [x, cosines, sines, starts, y] = moves[i];
    const std::int64_t half = divide_up(x.shape[3], in_packs ? 2 * RawPack::size : 2);
    all.of[i] = {x,
                 cosines,
                 sines,
                 starts,
                 y,
                 half,
                 x.shape[2],
                 x.shape[1],
                 static_cast<int>(x.shape[0]),
                 static_cast<int>(x.shape[3]),
                 static_cast<int>(y.shape[2])};
    threads = std::max(threads, x.count() / x.shape[3] * half);
  }
  launch(stream, {dim3(divide_up(threads, block_threads), moves.size())},
         in_packs ? move_head_packs_kernel : move_heads_kernel, all);
}

}  // namespace backplane::cuda::kernels
