// Each composite operator in terms of simpler ones, for plugins that decline it.
#pragma once

namespace backplane::core {

class Expansion;

namespace composites {

void gelu(Expansion& e);
void gelu_tanh(Expansion& e);
void softmax(Expansion& e);
void log_softmax(Expansion& e);
void layer_norm(Expansion& e);
void rms_norm(Expansion& e);
void attention(Expansion& e);
void masked_attention(Expansion& e);
void cached_attention(Expansion& e);
void cache_update(Expansion& e);
void rotary(Expansion& e);
void recurrent(Expansion& e);
void sgd_step(Expansion& e);
void adamw_step(Expansion& e);
void adadelta_step(Expansion& e);

void batch_norm(Expansion& e);
void batch_norm_grad(Expansion& e);
void layer_norm_grad(Expansion& e);
void rms_norm_grad(Expansion& e);
void gelu_grad(Expansion& e);
void attention_grad(Expansion& e);

void quantize(Expansion& e);
void dequantize(Expansion& e);
void unpack(Expansion& e);
void quantized_matmul(Expansion& e);
void quantized_conv(Expansion& e);
void block_matmul(Expansion& e);

}  // namespace composites
}  // namespace backplane::core
