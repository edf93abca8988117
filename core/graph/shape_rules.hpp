#pragma once

#include "graph/draft.hpp"

namespace backplane::core {

/// The least and the greatest value of an element type that is no float; for uint64, their bits.
struct IntegerRange {
  std::int64_t lowest;
  std::int64_t highest;
};
IntegerRange range_of(bp_element element);

/// The rules of the operator table. The number of inputs, the first one's element type, and the
/// kinds of the attributes have been checked before.
namespace rules {

void unary(NodeDraft& node);
void cast(NodeDraft& node);
void binary(NodeDraft& node);
void comparison(NodeDraft& node);
void select(NodeDraft& node);

void fill(NodeDraft& node);
void iota(NodeDraft& node);
void random(NodeDraft& node);

void reshape(NodeDraft& node);
void transpose(NodeDraft& node);
void broadcast(NodeDraft& node);
void slice(NodeDraft& node);
void concatenate(NodeDraft& node);
void pad(NodeDraft& node);
void gather(NodeDraft& node);
void gather_elements(NodeDraft& node);
void scatter_elements(NodeDraft& node);
void bitcast(NodeDraft& node);

void reduce(NodeDraft& node);
void along_axis(NodeDraft& node);
void top_k(NodeDraft& node);

void matmul(NodeDraft& node);
void conv(NodeDraft& node);
void conv_input_grad(NodeDraft& node);
void conv_weight_grad(NodeDraft& node);
void pool(NodeDraft& node);
void max_pool_index(NodeDraft& node);
void max_pool_grad(NodeDraft& node);
void avg_pool_grad(NodeDraft& node);

void norm(NodeDraft& node);
void attention(NodeDraft& node);
void cached_attention(NodeDraft& node);
void cache_update(NodeDraft& node);
void rotary(NodeDraft& node);
void recurrent(NodeDraft& node);
void step_with_one_state(NodeDraft& node);
void step_with_two_states(NodeDraft& node);

void batch_norm(NodeDraft& node);
void batch_norm_grad(NodeDraft& node);
void layer_norm_grad(NodeDraft& node);
void rms_norm_grad(NodeDraft& node);
void input_gradient(NodeDraft& node);
void attention_grad(NodeDraft& node);

void quantize(NodeDraft& node);
void dequantize(NodeDraft& node);
void unpack(NodeDraft& node);
void quantized_matmul(NodeDraft& node);
void quantized_conv(NodeDraft& node);
void block_matmul(NodeDraft& node);

}  // namespace rules
}  // namespace backplane::core
