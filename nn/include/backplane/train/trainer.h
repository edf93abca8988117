/* A trainer keeps a network's weights and its optimizer's state on one device. It prepares plans
 * for each set of batch shapes that it meets, and keeps the latest. Calls on it take turns.
 *
 * If the device declines part of a step, the whole trainer moves to the next one that takes it, as
 * bp_device_open_next finds them; with none left the call gives BP_UNSUPPORTED.
 *
 * A batch is the network's inputs and then the target, each in host memory or in a buffer of the
 * device that the trainer was created with. */
#ifndef BACKPLANE_TRAIN_TRAINER_H
#define BACKPLANE_TRAIN_TRAINER_H

#include <backplane/host/plan.h>
#include <backplane/nn/session.h>
#include <backplane/train/network.h>

typedef bp_handle bp_trainer;

typedef uint32_t bp_loss;
enum {
  /* The output holds logits, or comes from a softmax or its logarithm, with the classes along the
   * last axis or axis 1. Where both fit, as with [n, 16, 16], that softmax must say which, or
   * labels with extent 1 there. The target holds int64, int32 or uint8 labels; the mean leaves out
   * the negative ones. A label past the classes is an error. A target of the output's own shape
   * holds soft labels: each class's probability. */
  BP_LOSS_CROSS_ENTROPY = 0,
  BP_LOSS_MEAN_SQUARED_ERROR = 1,
  /* The network computes its own loss, the mean of its output. A batch has no target. */
  BP_LOSS_OUTPUT = 2
};

/* <backplane/abi/ops.h> has the formulas. */
typedef uint32_t bp_optimizer;
enum { BP_OPTIMIZER_SGD = 0, BP_OPTIMIZER_ADAMW = 1, BP_OPTIMIZER_ADADELTA = 2 };

enum {
  /* The optimizer's numbers are taken as they are: 0 is 0, and not the default. */
  BP_TRAINER_EXACT = 1 << 0
};

typedef struct bp_trainer_options {
  uint32_t size;
  bp_precision precision; /* With F16 the loss is scaled, so that gradients do not underflow. */
  bp_loss loss;
  bp_optimizer optimizer;
  double rate;         /* By default 0.01 for SGD, 0.001 for AdamW and 1 for Adadelta. */
  double weight_decay; /* By default 0, for AdamW too; 0.01 is usual there. */
  double momentum;     /* SGD's, by default 0; AdamW's beta1 or Adadelta's rho, by default 0.9. */
  double beta2;        /* AdamW's, by default 0.999. */
  double epsilon;      /* By default 1e-8 for AdamW and 1e-6 for Adadelta. They refuse 0. */
  uint64_t seed;
  /* The weights to leave alone: names, in which * stands for any text. Each must match one. One
   * that starts with ! takes back what earlier ones matched. */
  const char* const* frozen;
  uint32_t frozen_count;
  uint32_t flags;
  /* The output of an ONNX model that the loss reads. By default the first. */
  const char* output_name;
  /* The initializers of an ONNX model to learn, among those whose role is unclear; a name without *
   * may also be one that would be a constant. Each must match one, and `frozen` comes first. */
  const char* const* trained;
  uint32_t trained_count;
  uint32_t reserved;
  /* For cross-entropy: none, or one for each class. They count as in PyTorch. */
  const float* class_weights;
  uint64_t class_weight_count;
  /* An update scales the gradients down so that their joint L2 norm is at most this. 0 is no limit.
   */
  double max_gradient_norm;
} bp_trainer_options;

BP_API bp_status bp_trainer_create(bp_device device, const bp_network* network,
                                   const bp_trainer_options* options, bp_trainer* trainer);

/* The weights are the model's parameters. Where neither the file nor its use says whether an
 * initializer is one, `trained` or `frozen` must, or this gives BP_INVALID_ARGUMENT and names it.
 * Its Dropout and BatchNormalization nodes behave as in training. */
BP_API bp_status bp_trainer_create_from_model(bp_device device, bp_model model,
                                              const bp_trainer_options* options,
                                              bp_trainer* trainer);

/* Forward, backward and update. A loss, gradient or running statistic that is NaN or infinite gives
 * BP_FAILED, and an index out of range BP_INVALID_ARGUMENT. Such a step changes nothing: no weight,
 * statistic, optimizer state or counter.
 *
 * If `loss` is NULL this does not wait for the device, which then skips such a step by itself and
 * goes on with the later ones. The error comes once, from bp_trainer_wait, or in place of the next
 * other call that runs, saves or exports the network. */
BP_API bp_status bp_trainer_step(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                                 double* loss);

/* Takes a step, and reports the time of each of its kernels as bp_plan_profile does. */
BP_API bp_status bp_trainer_profile(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                                    bp_profile_callback report, void* user);

/* The same step in two halves, between which the host may read and replace the gradients. Each
 * backward waits, fails as a step does, and replaces the gradients without adding to them. An
 * update leaves them as they are, and gives BP_FAILED if the host wrote one that a step would
 * refuse. */
BP_API bp_status bp_trainer_backward(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                                     double* loss);
BP_API bp_status bp_trainer_update(bp_trainer trainer);

/* Runs the network as for inference, and changes nothing. `accuracy` is the share of labels that it
 * gets right, or NaN for a loss without labels. Either result may be NULL. */
BP_API bp_status bp_trainer_evaluate(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                                     double* loss, double* accuracy);

/* Waits for the steps so far, and reports their failure if any. */
BP_API bp_status bp_trainer_wait(bp_trainer trainer);

/* Takes effect at the next update, and prepares nothing again. */
BP_API bp_status bp_trainer_set_rate(bp_trainer trainer, double rate);

/* A new handle to the device that the trainer is on. */
BP_API bp_status bp_trainer_get_device(bp_trainer trainer, bp_device* device);

typedef struct bp_trainer_info {
  uint32_t size;
  uint32_t weight_count;
  uint64_t trainable_elements;
  uint64_t
      steps; /* The updates so far. A skipped one counts until the trainer has waited for it. */
  double rate;
  double loss_scale; /* 1 unless the step computes in float16. */
} bp_trainer_info;

BP_API bp_status bp_trainer_get_info(bp_trainer trainer, bp_trainer_info* info);

typedef struct bp_weight_info {
  uint32_t size;
  uint32_t trainable; /* 0 if it is frozen, or a running statistic. */
  const char* name;   /* It lives as long as the trainer. */
  bp_tensor_type type;
} bp_weight_info;

BP_API bp_status bp_trainer_get_weight_info(bp_trainer trainer, uint32_t index,
                                            bp_weight_info* info);

/* Copy one weight, or its gradient from the latest bp_trainer_backward, as `count` floats. A NULL
 * name means all the trainable weights, one after another in the order of their indices. */
BP_API bp_status bp_trainer_read_weight(bp_trainer trainer, const char* name, float* values,
                                        uint64_t count);
BP_API bp_status bp_trainer_write_weight(bp_trainer trainer, const char* name, const float* values,
                                         uint64_t count);
BP_API bp_status bp_trainer_read_gradient(bp_trainer trainer, const char* name, float* values,
                                          uint64_t count);
BP_API bp_status bp_trainer_write_gradient(bp_trainer trainer, const char* name,
                                           const float* values, uint64_t count);

/* A new handle to the one buffer, on the trainer's device, that holds the gradients of the latest
 * bp_trainer_backward as float32: in the order of their weights, each padded with zeros to a
 * multiple of 256 bytes. The host may change it in place, as an all-reduce does, and must have
 * finished when it calls bp_trainer_update. Ask after each backward, since a trainer may move. */
BP_API bp_status bp_trainer_get_gradient_buffer(bp_trainer trainer, bp_buffer* buffer);

/* Multiplies them on the device, and waits. By a rank's share of the batch, this makes the sum over
 * the ranks a mean. */
BP_API bp_status bp_trainer_scale_gradients(bp_trainer trainer, double factor);

/* Writes a checkpoint: a safetensors file with the weights, the optimizer's state, the rate, the
 * seed and the counters. `note`, which may be NULL, is UTF-8 text of the host's own, such as its
 * place in the data. Whatever goes wrong, an earlier file at `path` stays whole; and a state that
 * is not finite is never written. A safetensors file that is no checkpoint is never replaced. */
BP_API bp_status bp_trainer_save(bp_trainer trainer, const char* path, const char* note);

/* Goes on from a checkpoint of the same network and kind of optimizer, from any device. A file that
 * is damaged or does not fit gives BP_BAD_FILE and changes nothing. */
BP_API bp_status bp_trainer_load(bp_trainer trainer, const char* path);

BP_API bp_status bp_checkpoint_get_note(const char* path, char* text, size_t capacity,
                                        size_t* length);

/* The network as it is now, for inference: as an ONNX file, written as safely as a checkpoint, or
 * as a model for a session. A traced network gets a dynamic batch; an imported one keeps its nodes.
 */
BP_API bp_status bp_trainer_export(bp_trainer trainer, const char* path);
BP_API bp_status bp_trainer_get_model(bp_trainer trainer, bp_model* model);

#endif
