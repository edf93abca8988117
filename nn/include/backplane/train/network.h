/* A network is a function of the host's that adds a forward pass to a graph. A trainer calls it, or
 * "traces" it, once for each new set of input shapes. The functions here give it what a graph alone
 * lacks: named weights, and the layers that differ between training and inference. */
#ifndef BACKPLANE_TRAIN_NETWORK_H
#define BACKPLANE_TRAIN_NETWORK_H

#include <backplane/host/builder.h>
#include <backplane/host/memory.h>
#include <backplane/nn/model.h>

/* Valid during one call of a network's `forward`. The host does not release it. */
typedef bp_handle bp_trace;

typedef struct bp_network {
  uint32_t size;
  uint32_t input_count;
  /* An example of each input. Axis 0 is the batch. */
  const bp_tensor_type* inputs;
  /* Adds nodes, and no inputs, constants or outputs, to `graph`, and sets `output`. It runs on the
   * thread that called the trainer, which it must not call itself. A status other than BP_OK ends
   * that call with this thread's bp_last_error. */
  bp_status (*forward)(void* user, bp_trace trace, bp_builder graph, const uint32_t* inputs,
                       uint32_t input_count, uint32_t* output);
  /* Borrowed until `release`, which may be NULL, is called as for bp_buffer_borrow. */
  void* user;
  bp_release_callback release;
} bp_network;

/* What a weight starts as. The values depend only on the trainer's seed and the weight's name. */
typedef uint32_t bp_initializer;
enum {
  BP_INIT_CONSTANT = 0, /* `scale` everywhere. */
  BP_INIT_UNIFORM = 1,  /* Between -scale and scale. */
  BP_INIT_NORMAL = 2    /* With mean 0 and deviation `scale`. */
};

/* A float32 weight. One name is one weight, however often it is asked for. All weights are made by
 * the first trace, which is part of creating the trainer. */
BP_API bp_status bp_trace_weight(bp_trace trace, const char* name, const int64_t* shape,
                                 uint32_t rank, bp_initializer initializer, double scale,
                                 uint32_t* tensor);

/* In training, zeroes each element with probability `ratio` and divides the others by 1 - ratio.
 * The choice depends only on the seed, the number of passes so far and the order of these calls. */
BP_API bp_status bp_trace_dropout(bp_trace trace, uint32_t x, double ratio, uint32_t* tensor);

/* Batch normalization over all axes but axis 1, with the weights NAME.weight and NAME.bias. Each
 * training pass moves NAME.running_mean and NAME.running_var by `momentum` toward the batch's own.
 * Inference uses those in their place, and so does training if the mean is frozen. Otherwise
 * training needs more than one value for each channel. */
BP_API bp_status bp_trace_batch_norm(bp_trace trace, const char* name, uint32_t x, double momentum,
                                     double epsilon, uint32_t* tensor);

/* A new model whose only output is the named tensor, without the nodes, weights and inputs that it
 * does not need. NULL or "" names the input of the last Gemm, MatMul or Conv before the first
 * output, which in a classifier holds the features. */
BP_API bp_status bp_model_cut(bp_model model, const char* tensor, bp_model* result);

/* The same with `head` after the cut, to be trained with bp_trainer_create_from_model. Its weights
 * start from `seed`, and their names with "head.". It is written at the model's own opset, and may
 * not depend on a free extent other than the batch. Of `head`, only `forward` and `user` count, and
 * only during this call. */
BP_API bp_status bp_model_replace_head(bp_model model, const char* tensor, const bp_network* head,
                                       uint64_t seed, bp_model* result);

/* Reverse-mode differentiation of any graph; it needs no trainer. Adds the nodes for the gradient
 * of the sum of `result` with respect to each source, and fills `gradients` with their tensors. If
 * operators on the way have no gradient it gives BP_UNSUPPORTED, names them, and adds nothing. */
BP_API bp_status bp_builder_add_gradients(bp_builder graph, uint32_t result,
                                          const uint32_t* sources, uint32_t source_count,
                                          uint32_t* gradients);

#endif
