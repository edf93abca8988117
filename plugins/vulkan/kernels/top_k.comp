// One pass of TOP_K, which works on positions alone. Operands: dense rows of x, the candidates'
// positions unless they are all of a row, and the positions that result.
#version 460
#extension GL_GOOGLE_include_directive : require
#define I64
#include "common.glsl"

PARAMETERS(TopKParameters);
CONSTANT(0) uint X = BP_F32;
CONSTANT(1) bool HAS_CANDIDATES = false;
CONSTANT(2) bool MERGES = false;

// The lower key is the better, and of equal keys the lower position.
struct Entry {
  uint64_t key;
  int position;
};
const Entry nothing = Entry(~0ul, 0x7FFFFFFF);

bool precedes(Entry a, Entry b) {
  return a.key < b.key || (a.key == b.key && a.position < b.position);
}

// A number that sorts as the element does, with NaN last and the two zeros equal.
uint64_t rank_of(uvec2 bits) {
  const uint64_t top = 1ul << 63, word = packUint2x32(bits) << (64 - 8 * size_of(X));
  if (X > BP_BF16) return IS_AMONG(X, signed_types) ? word ^ top : word;
  const int exponent_bits = X == BP_F64 ? 11 : X == BP_F16 ? 5 : 8;
  const uint64_t size = word & ~top, infinity = top - (top >> exponent_bits);
  if (size > infinity) return ~0ul;
  return word >= top ? top - size : top + size;
}

Entry candidate(int row, int i) {
  const int position = HAS_CANDIDATES ? int(load_index(at[1], row * p.candidates + i, BP_I64)) : i;
  if (position == nothing.position) return nothing;
  const uint64_t rank = rank_of(read(at[0], row * p.row_length + position, size_of(X)));
  return Entry(p.largest != 0 ? ~rank : rank, position);
}

// Merges pairs of sorted runs. A thread finds its candidate's place by bisecting the other run.
void merge() {
  int row = global_index();
  const int i = take(row, p.candidates);
  if (row >= p.rows) return;
  const Entry own = candidate(row, i);
  const int run = i / p.run, other = min((run ^ 1) * p.run, p.candidates);
  int low = 0, high = min(p.run, p.candidates - other);
  while (low < high) {
    const int middle = (low + high) / 2;
    if (precedes(candidate(row, other + middle), own)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const int place = (run & ~1) * p.run + i % p.run + low;
  if (place < p.count) store(at[2], row * p.count + place, BP_I64, own.position);
}

shared uint64_t keys[THREADS];
shared int positions[THREADS];

// A workgroup finds the best of its run, then the best after that one, and so on.
void select() {
  const int thread = int(gl_LocalInvocationID.x);
  int row = group_index();
  const int first = take(row, divide_up(p.candidates, p.run)) * p.run;
  const int end = first + min(p.run, p.candidates - first);
  Entry last = Entry(0ul, -1);
  for (int place = 0; place < p.count; ++place) {
    Entry best = nothing;
    for (int i = first + thread; i < end; i += THREADS) {
      const Entry each = candidate(row, i);
      if (precedes(last, each) && precedes(each, best)) best = each;
    }
    [[dont_unroll]] for (int apart = THREADS; apart > 0; apart /= 2) {
      if (thread < apart) {
        if (apart < THREADS) {
          const Entry other = Entry(keys[thread + apart], positions[thread + apart]);
          if (precedes(other, best)) best = other;
        }
        keys[thread] = best.key;
        positions[thread] = best.position;
      }
      barrier();
    }
    last = Entry(keys[0], positions[0]);
    barrier();
    if (thread == 0) store(at[2], group_index() * p.count + place, BP_I64, last.position);
  }
}

void main() {
  if (MERGES) {
    merge();
  } else {
    select();
  }
}
