#include "kernels/math.hpp"

namespace backplane::cpu {

const Index vector_lanes = lanes;
const Index panel_width = Index{lanes} * tile_vectors;

namespace {

constexpr int width_of_panel = lanes * tile_vectors;
constexpr int floats_in_line = 16;
/// The steps along the depth in one turn of the inner loop. A turn can fetch one step's worth of
/// `b`.
constexpr int turn = 4;

/// One strip of a block: up to tile_rows rows, and all its columns.
struct Strip {
  Index rows;
  const float* a[tile_rows];
  Span<const Run> runs;
  Index a_step;
  const Index* c_rows;
  /// What is fetched into the cache meanwhile: from where, and how far on for each turn and panel.
  const float* ahead;
  Index ahead_turn;
  Index ahead_panel;
};

using Accumulate = void(Vec& sum, Vec a, Vec b);

/// Calls body(row, vector) for each register of a tile.
template <int rows, int vectors, class Body>
BP_INLINE inline void for_tile(Body body) {
  BP_UNROLL
  for (int i = 0; i < rows; ++i) {
    BP_UNROLL
    for (int v = 0; v < vectors; ++v) body(i, v);
  }
}

template <Accumulate add, int rows, int vectors>
BP_INLINE inline void sum_tile(Vec (&sums)[rows][vectors], const Block& block, const Strip& strip,
                               Index panel) {
  const Index a_step = strip.a_step, b_step = block.b_step, b_panel = block.b_panel;
  const float* b = static_cast<const float*>(block.b) + panel * b_panel;
  const float* ahead = strip.ahead + panel * strip.ahead_panel;
  const Index ahead_turn = strip.ahead_turn;
  const float* a[rows];
  for_tile<rows, 1>([&](int i, int) BP_INLINE { a[i] = strip.a[i]; });

  for (const Run& run : strip.runs) {
    Index at = run.offset;
    const auto step = [&]() BP_INLINE {
      Vec weights[vectors];
      for_tile<1, vectors>([&](int, int v) BP_INLINE {
        weights[v] = load(b + v / tile_vectors * b_panel + v % tile_vectors * lanes);
      });
      for_tile<rows, vectors>([&](int i, int v)
                                  BP_INLINE { add(sums[i][v], splat(a[i][at]), weights[v]); });
      at += a_step;
      b += b_step;
      // Keeps one index for all rows. Left alone, compilers make more pointers than registers.
      asm("" : "+r"(at), "+r"(b));
    };
    Index left = run.length;
    for (; left >= turn; left -= turn) {
      BP_UNROLL
      for (int i = 0; i < width_of_panel; i += floats_in_line) __builtin_prefetch(ahead + i, 0, 2);
      ahead += ahead_turn;
      BP_UNROLL
      for (int i = 0; i < turn; ++i) step();
    }
    for (; left > 0; --left) step();
  }
}

/// One tile from its bias to its store. Its last vector has `last` lanes.
template <Accumulate add, int rows, int vectors, class Width>
BP_INLINE inline void multiply_tile(const Block& block, const Strip& strip, Index panel,
                                    Width last) {
  const Index column = panel * width_of_panel;
  const auto read = [=](const void* row, Index offset, int v) BP_INLINE {
    const float* source = static_cast<const float*>(row) + offset + column + v * lanes;
    return v + 1 < vectors ? load(source) : load(source, last);
  };
  Vec sums[rows][vectors];
  for_tile<rows, vectors>([&](int i, int v) BP_INLINE {
    sums[i][v] = i > 0 ? sums[0][v] : (block.bias != nullptr ? read(block.bias, 0, v) : Vec{});
  });
  const auto* needed = static_cast<const float*>(block.addend != nullptr ? block.addend : block.c);
  for_tile<rows, (vectors * lanes + floats_in_line - 1) / floats_in_line>(
      [&](int i, int line) BP_INLINE {
        __builtin_prefetch(needed + strip.c_rows[i] + column + line * floats_in_line);
      });

  sum_tile<add>(sums, block, strip, panel);

  if (block.addend != nullptr) {
    for_tile<rows, vectors>(
        [&](int i, int v) BP_INLINE { sums[i][v] += read(block.addend, strip.c_rows[i], v); });
  }
  if (block.activation.kind == Activation::Kind::clamp) {
    const Vec low = splat(block.activation.low), high = splat(block.activation.high);
    for_tile<rows, vectors>([&](int i, int v)
                                BP_INLINE { sums[i][v] = at_least(sums[i][v], low); });
    if (block.activation.high < infinity) {
      for_tile<rows, vectors>([&](int i, int v)
                                  BP_INLINE { sums[i][v] = at_most(sums[i][v], high); });
    }
  }
  float* c = static_cast<float*>(block.c) + column;
  for_tile<rows, vectors>([&](int i, int v) BP_INLINE {
    float* target = c + strip.c_rows[i] + v * lanes;
    v + 1 < vectors ? store(target, sums[i][v]) : store(target, sums[i][v], last);
  });
}

template <Accumulate add, int rows, int vectors = tile_vectors>
[[gnu::noinline]] void multiply_edge(const Block& block, const Strip& strip, Index panel,
                                     int columns) {
  if constexpr (vectors > 1) {
    if (columns <= (vectors - 1) * lanes) {
      return multiply_edge<add, rows, vectors - 1>(block, strip, panel, columns);
    }
  }
  multiply_tile<add, rows, vectors>(block, strip, panel, columns - (vectors - 1) * lanes);
}

template <Accumulate add, int rows>
void multiply_strip(const Block& block, const Strip& strip) {
  const Index panels = block.columns / width_of_panel;
  Index panel = 0;
  // A low strip takes several panels at once, to have enough sums and reads under way.
  if constexpr (constexpr int together = 8 / (rows * rows * tile_vectors); together > 1) {
    for (; panel + together <= panels; panel += together) {
      multiply_tile<add, rows, together * tile_vectors>(block, strip, panel, Whole{});
    }
  }
  for (; panel < panels; ++panel) {
    multiply_tile<add, rows, tile_vectors>(block, strip, panel, Whole{});
  }
  const auto rest = static_cast<int>(block.columns % width_of_panel);
  if (rest > 0) multiply_edge<add, rows>(block, strip, panels, rest);
}

Index depth_of(const Block& block) {
  Index depth = 0;
  for (const Run& run : block.runs) depth += run.length;
  return depth;
}

/// The last strips fetch the next block of `b`, as slowly as they can, since it may come from main
/// memory. The others fetch the rows of `a` that follow, if those are one stretch.
void choose_ahead(const Block& block, Index index, Index strips, Index steps, Strip& strip) {
  const Index last = strip.rows - 1;
  const int halvings = strips >= 4 * turn ? 2 : (strips >= 2 * turn ? 1 : 0);
  const Index place = strips > turn ? index - (strips - (turn << halvings)) : index;
  strip.ahead = static_cast<const float*>(block.b);
  strip.ahead_turn = 0;
  strip.ahead_panel = block.b_panel;
  if (block.next_b != nullptr && block.next_b != block.b && place >= 0) {
    strip.ahead_turn = block.b_step >> halvings;
    strip.ahead = static_cast<const float*>(block.next_b) + place * steps / turn * strip.ahead_turn;
  } else if (strip.a[last] - strip.a[0] == last * steps && block.a_step == 1) {
    strip.ahead = strip.a[last] + steps;
    strip.ahead_turn = block.columns > 4 * Index{width_of_panel} ? turn : width_of_panel;
    strip.ahead_panel = steps / turn * strip.ahead_turn;
  }
}

/// Goes through the strips, each of which `prepare` may replace by a copy first. `b` has `steps`
/// rows.
template <Accumulate add, class Prepare>
BP_INLINE inline void multiply_strips(const Block& block, Index steps, Prepare prepare) {
  static constexpr void (*by_rows[tile_rows])(const Block&, const Strip&) = {
      multiply_strip<add, 1>, multiply_strip<add, 2>, multiply_strip<add, 3>,
      multiply_strip<add, 4>, multiply_strip<add, 5>, multiply_strip<add, 6>};
  // Strips of nearly equal height, since a low one cannot keep the multipliers busy.
  const Index strips = divide_up(block.rows, tile_rows);
  const Index height = block.rows / strips, taller = block.rows % strips;
  for (Index index = 0, first = 0; index < strips; ++index) {
    Strip strip;
    strip.rows = height + (index < taller ? 1 : 0);
    for (Index i = 0; i < strip.rows; ++i) {
      strip.a[i] = static_cast<const float*>(block.a) + block.a_rows[first + i];
    }
    strip.runs = block.runs;
    strip.a_step = block.a_step;
    strip.c_rows = block.c_rows + first;
    choose_ahead(block, index, strips, steps, strip);
    prepare(strip);
    by_rows[strip.rows - 1](block, strip);
    if (block.activation.kind > Activation::Kind::clamp) {
      activate(block.activation, static_cast<float*>(block.c),
               {strip.c_rows, static_cast<std::size_t>(strip.rows)}, block.columns);
    }
    first += strip.rows;
  }
}

/// Copies a strip whose steps along the depth are far apart. Left there, each step would take a
/// cache line of its own, and with a power of two between them all would compete for a few sets.
void gather(Strip& strip, float* copy) {
  bool are_neighbours = strip.rows == tile_rows;
  for (Index i = 1; i < strip.rows; ++i) are_neighbours &= strip.a[i] == strip.a[0] + i;
  float* target = copy;
  for (const Run& run : strip.runs) {
    for (Index t = 0, at = run.offset; t < run.length; ++t, at += strip.a_step) {
      if (are_neighbours) {
        std::memcpy(target, strip.a[0] + at, tile_rows * sizeof(float));
        __builtin_prefetch(strip.a[0] + at + floats_in_line, 0, 2);
      } else {
        for (Index i = 0; i < strip.rows; ++i) target[i] = strip.a[i][at];
      }
      target += tile_rows;
    }
  }
  for (Index i = 0; i < strip.rows; ++i) strip.a[i] = copy + i;
  strip.a_step = tile_rows;
}

template <int rows>
void dot_rows(const Block& block, Index first) {
  const auto* b = static_cast<const float*>(block.b);
  const float* a[rows];
  Vec sums[rows] = {};
  for (const Run& run : block.runs) {
    for_tile<rows, 1>([&](int i, int) BP_INLINE {
      a[i] = static_cast<const float*>(block.a) + block.a_rows[first + i] + run.offset;
    });
    for_vectors(run.length, [&](Index at, auto width) BP_INLINE {
      for_tile<rows, 1>([&](int i, int) BP_INLINE {
        sums[i] = multiply_add(load(a[i] + at, width), load(b + at, width), sums[i]);
      });
    });
    b += run.length;
  }
  for_tile<rows, 1>([&](int i, int) BP_INLINE {
    const Index at = block.c_rows[first + i];
    float sum = sum_of(sums[i]);
    if (block.bias != nullptr) sum += *static_cast<const float*>(block.bias);
    if (block.addend != nullptr) sum += static_cast<const float*>(block.addend)[at];
    static_cast<float*>(block.c)[at] = sum;
  });
}

#if defined(BP_VECTOR_HAS_PAIRS)

/// Copies a strip as bfloat16. Two neighbours along the depth then stand where one float did.
void narrow(Strip& strip, float (*copy)[deepest_pairs / 2 + lanes]) {
  for (Index i = 0; i < strip.rows; ++i) {
    auto* target = reinterpret_cast<std::byte*>(copy[i]);
    for (const Run& run : strip.runs) {
      for_vectors(run.length, [&](Index at, auto width) BP_INLINE {
        store_narrowed(target + 2 * at, load(strip.a[i] + run.offset + at, width));
      });
      target += 2 * run.length;
    }
    std::memset(target, 0, 2);
    strip.a[i] = copy[i];
  }
}

void multiply_pairs(const Block& block) {
  alignas(64) float copy[tile_rows][deepest_pairs / 2 + lanes];
  const Run whole{0, divide_up(depth_of(block), 2)};
  multiply_strips<accumulate_pairs>(block, whole.length, [&](Strip& strip) {
    narrow(strip, copy);
    strip.runs = {&whole, 1};
  });
}

#endif

}  // namespace

void multiply_floats(const Block& block) {
  const Run whole{0, depth_of(block)};
  const bool gathers = block.a_step >= far_step && whole.length <= deepest_far &&
                       block.columns >= 3 * Index{width_of_panel};
  float copy[deepest_far * tile_rows];
  multiply_strips<accumulate>(block, whole.length, [&](Strip& strip) {
    if (!gathers) return;
    gather(strip, copy);
    strip.runs = {&whole, 1};
  });
}

void multiply_by_column(const Block& block) {
  Index first = 0;
  for (; first + tile_rows <= block.rows; first += tile_rows) dot_rows<tile_rows>(block, first);
  for (; first < block.rows; ++first) dot_rows<1>(block, first);
  activate(block.activation, static_cast<float*>(block.c),
           {block.c_rows, static_cast<std::size_t>(block.rows)}, 1);
}

Multiply find_multiply_pairs([[maybe_unused]] Index rows) {
#if defined(BP_VECTOR_HAS_PAIRS)
  if (gains_by_pairs(rows <= 2)) return multiply_pairs;
#endif
  return nullptr;
}

}  // namespace backplane::cpu
