// What the attention shaders share. Operands: q, k, v, the lengths, the mask, what is visible, y.
// Softmax runs online: each query carries its largest score so far, and its sum of powers.

PARAMETERS(AttentionParameters);
CONSTANT(0) uint Q = BP_F32;
CONSTANT(1) uint KV = BP_F32;
CONSTANT(2) uint MASK = 0;
CONSTANT(3) uint Y = BP_F32;
CONSTANT(4) bool HAS_LENGTHS = false;
CONSTANT(5) bool HAS_VISIBLE = false;
CONSTANT(6) bool IS_VECTOR = false;
// A shader's own constants start at 7.

#define OFFSET(strides, row, head, token) \
  ((row)*strides[0] + (head)*strides[1] + (token)*strides[2])

int length_of(int row) {
  if (!HAS_LENGTHS) return p.keys;
  return int(clamp(load_index(at[3], row * p.lengths_stride, BP_I64), 0l, int64_t(p.keys)));
}

// How many keys the query sees.
int horizon(int query, int keys) {
  if (p.is_causal == 0) return keys;
  return min(keys, query + 1 + (HAS_LENGTHS ? keys - p.queries : 0));
}

float score_of(float product, int row, int head, int query, int key, int end) {
  float score = product * p.scale;
  key = MASK != 0 && key >= end ? -1 : key;
  if (HAS_VISIBLE) {
    const int offset =
        OFFSET(p.visible_strides, row, head, query) + max(key, 0) * p.visible_strides[3];
    if (uint(Byte(address_of(at[5], offset, 1)).value) == 0) score = 0;
  }
  if (MASK != 0) {
    score += load(at[4], OFFSET(p.mask_strides, row, head, query) + max(key, 0) * p.mask_strides[3],
                  MASK);
  }
  return key >= 0 && key < end ? score : -INFINITY;
}

// What is subtracted from the scores.
vec4 origin_of(vec4 top) { return mix(top, vec4(0), equal(top, vec4(-INFINITY))); }

vec4 normalized(vec4 sums, float total) {
  if (total > 0) return sums * (1 / total);
  return vec4(p.zeroes_nan != 0 || (total == 0 && p.zeroes_hidden != 0) ? 0 : NAN);
}

// Stores four of a query's results. One of several splits instead writes a record of its sums, and
// then its largest score and its total.
void deliver(int row, int head, int token, int split, int column, vec4 sums, float top,
             float total) {
  if (p.splits > 1) {
    const int query = (row * p.kv_heads * p.group + head) * p.queries + token;
    const int quads = divide_up(p.width, 4), record = (query * p.splits + split) * (quads + 1);
    store4(at[6], 4 * record + column, BP_F32, sums);
    if (column == 0) store4(at[6], 4 * (record + quads), BP_F32, vec4(top, total, 0, 0));
  } else {
    store_some(at[6], OFFSET(p.y_strides, row, head, token) + column, Y, IS_VECTOR,
               p.width - column, normalized(sums, total));
  }
}
