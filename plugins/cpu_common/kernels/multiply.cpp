#include "kernels/math.hpp"

namespace backplane::cpu {

const Index vector_lanes = lanes;
const Index panel_width = Index{lanes} * tile_vectors;

namespace {

constexpr int width_of_panel = lanes * tile_vectors;
constexpr int floats_in_line = 16;
/// The steps along the depth in one turn of the inner loop. A turn fetches one step's worth of the
/// next block, so as many strips fetch all of it.
constexpr int turn = 4;

/// One strip of a block: up to tile_rows rows, and all its columns.
struct Strip {
  const float* a[tile_rows];
  const Index* c_rows;
  const float* ahead;
};

/// The whole sum for one tile, whose last vector has `last` lanes.
template <int rows, int vectors, class Width>
BP_INLINE inline void multiply_tile(const Block& block, const Strip& strip, Index panel,
                                    Width last) {
  const Index column = panel * width_of_panel;
  const auto read = [last](const float* row, int v) BP_INLINE {
    return v + 1 < vectors ? load(row + v * lanes) : load(row + v * lanes, last);
  };
  Vec sums[rows][vectors];
  BP_UNROLL
  for (int v = 0; v < vectors; ++v) {
    const auto* bias = static_cast<const float*>(block.bias);
    const Vec start = bias != nullptr ? read(bias + column, v) : Vec{};
    BP_UNROLL
    for (int i = 0; i < rows; ++i) sums[i][v] = start;
  }

  const float* b = static_cast<const float*>(block.b) + panel * block.b_panel;
  const float* ahead = strip.ahead + panel * block.b_panel;
  const Index a_step = block.a_step, b_step = block.b_step;
  const float* a[rows];
  BP_UNROLL
  for (int i = 0; i < rows; ++i) a[i] = strip.a[i];

  for (const Run& run : block.runs) {
    Index at = run.offset;
    const auto step = [&]() BP_INLINE {
      Vec weights[vectors];
      BP_UNROLL
      for (int v = 0; v < vectors; ++v) weights[v] = load(b + v * lanes);
      BP_UNROLL
      for (int i = 0; i < rows; ++i) {
        const Vec value = splat(a[i][at]);
        BP_UNROLL
        for (int v = 0; v < vectors; ++v) sums[i][v] = multiply_add(value, weights[v], sums[i][v]);
      }
      at += a_step;
      b += b_step;
      // Keeps one index for all rows. Left alone, compilers make more pointers than registers.
      asm("" : "+r"(at), "+r"(b));
    };
    Index left = run.length;
    for (; left >= turn; left -= turn) {
      BP_UNROLL
      for (int i = 0; i < width_of_panel; i += floats_in_line) __builtin_prefetch(ahead + i, 0, 2);
      ahead += width_of_panel;
      BP_UNROLL
      for (int i = 0; i < turn; ++i) step();
    }
    for (; left > 0; --left) step();
  }

  if (block.addend != nullptr) {
    BP_UNROLL
    for (int i = 0; i < rows; ++i) {
      const float* row = static_cast<const float*>(block.addend) + strip.c_rows[i] + column;
      BP_UNROLL
      for (int v = 0; v < vectors; ++v) sums[i][v] += read(row, v);
    }
  }
  if (block.activation.kind == Activation::Kind::clamp) {
    BP_UNROLL
    for (int i = 0; i < rows; ++i) {
      BP_UNROLL
      for (int v = 0; v < vectors; ++v) {
        sums[i][v] = clamp(sums[i][v], block.activation.low, block.activation.high);
      }
    }
  }
  BP_UNROLL
  for (int i = 0; i < rows; ++i) {
    float* row = static_cast<float*>(block.c) + strip.c_rows[i] + column;
    BP_UNROLL
    for (int v = 0; v + 1 < vectors; ++v) store(row + v * lanes, sums[i][v]);
    store(row + (vectors - 1) * lanes, sums[i][vectors - 1], last);
  }
}

template <int rows, int vectors = tile_vectors>
[[gnu::noinline]] void multiply_edge(const Block& block, const Strip& strip, Index panel,
                                     int columns) {
  if constexpr (vectors > 1) {
    if (columns <= (vectors - 1) * lanes) {
      return multiply_edge<rows, vectors - 1>(block, strip, panel, columns);
    }
  }
  multiply_tile<rows, vectors>(block, strip, panel, columns - (vectors - 1) * lanes);
}

template <int rows>
void multiply_strip(const Block& block, const Strip& strip) {
  const Index panels = block.columns / width_of_panel;
  for (Index panel = 0; panel < panels; ++panel) {
    multiply_tile<rows, tile_vectors>(block, strip, panel, Whole{});
  }
  const auto rest = static_cast<int>(block.columns % width_of_panel);
  if (rest > 0) multiply_edge<rows>(block, strip, panels, rest);
}

}  // namespace

void multiply_floats(const Block& block) {
  static constexpr void (*by_rows[tile_rows])(const Block&, const Strip&) = {
      multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
      multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
  Index depth = 0;
  for (const Run& run : block.runs) depth += run.length;
  // Strips of nearly equal height, since a low one cannot keep the multipliers busy.
  const Index strips = divide_up(block.rows, tile_rows);
  const Index height = block.rows / strips, taller = block.rows % strips;
  for (Index index = 0, first = 0; index < strips; ++index) {
    const Index rows = height + (index < taller ? 1 : 0);
    Strip strip;
    for (Index i = 0; i < rows; ++i) {
      strip.a[i] = static_cast<const float*>(block.a) + block.a_rows[first + i];
    }
    strip.c_rows = block.c_rows + first;
    strip.ahead = static_cast<const float*>(block.b);
    if (block.next_b != nullptr && index < turn) {
      strip.ahead = static_cast<const float*>(block.next_b) + index * (depth / turn) * block.b_step;
    }
    by_rows[rows - 1](block, strip);
    if (block.activation.kind > Activation::Kind::clamp) {
      activate(block.activation, static_cast<float*>(block.c),
               {strip.c_rows, static_cast<std::size_t>(rows)}, block.columns);
    }
    first += rows;
  }
}

}  // namespace backplane::cpu
