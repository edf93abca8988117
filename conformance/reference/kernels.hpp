// The reference kernels. They follow the words of <backplane/abi/ops.h> as directly as they can,
// and share no arithmetic with any plugin.
#pragma once

#include <backplane/abi/graph_view.hpp>

#include "conformance/reference/tensor.hpp"

namespace backplane::reference {

/// One node with its inputs. The outputs have their types, and hold zeros.
struct Call {
  NodeView node;
  Span<const Tensor* const> inputs;
  Span<Tensor> outputs;

  const Tensor& operator[](std::size_t position) const { return *inputs[position]; }
  Tensor& result() const { return outputs[0]; }
  std::size_t axis() const { return static_cast<std::size_t>(node.integer(BP_ATTR_AXIS)); }
};

/// A float as CAST makes an integer of it.
std::int64_t saturate(double value, bp_element element);

void unary(const Call& call);
void cast(const Call& call);
void bitcast(const Call& call);
void binary(const Call& call);
void select(const Call& call);

void fill(const Call& call);
void iota(const Call& call);
void random(const Call& call);
void reshape(const Call& call);
void transpose(const Call& call);
void broadcast(const Call& call);
void slice(const Call& call);
void concatenate(const Call& call);
void pad(const Call& call);
void gather(const Call& call);
void gather_elements(const Call& call);
void scatter_elements(const Call& call);

void reduce(const Call& call);
void cumsum(const Call& call);
void top_k(const Call& call);
void matmul(const Call& call);

void convolution(const Call& call);
void max_pool(const Call& call);
void avg_pool(const Call& call);

void softmax(const Call& call);
void norm(const Call& call);
void attention(const Call& call);
void cache_update(const Call& call);
void rotary(const Call& call);
void recurrent(const Call& call);
void optimizer_step(const Call& call);

void batch_norm(const Call& call);
void batch_norm_gradient(const Call& call);
void norm_gradient(const Call& call);
void gelu_gradient(const Call& call);
void attention_gradient(const Call& call);

void quantize(const Call& call);
void dequantize(const Call& call);
void unpack(const Call& call);
void quantized_product(const Call& call);
void block_matmul(const Call& call);

}  // namespace backplane::reference
