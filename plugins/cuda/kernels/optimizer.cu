// The optimizer steps of many parameters, in one kernel.
#include "kernels/launch.cuh"

namespace backplane::cuda::kernels {
namespace {

struct Parameter {
  int op, count;
  bp_element element;
  unsigned end_block;
  double weight_decay, epsilon, decays[2];
  Elements gradient, rate, step;
  std::byte *before[3], *after[3];

  __device__ Elements elements(std::byte* data) const {
    Elements result;
    result.data = data;
    result.element = element;
    return result;
  }
};

struct Parameters {
  Parameter items[most_updates];
};

template <class T>
__global__ void __launch_bounds__(block_threads)
    update_kernel(const __grid_constant__ Parameters parameters) {
  int index = 0;
  while (blockIdx.x >= parameters.items[index].end_block) ++index;
  const Parameter& job = parameters.items[index];
  const unsigned first_block = index == 0 ? 0 : parameters.items[index - 1].end_block;
  const int at = static_cast<int>((blockIdx.x - first_block) * block_threads + threadIdx.x);
  take_turn();
  if (at >= job.count) return;

  T p = job.elements(job.before[0]).load<T>(at);
  T first = job.elements(job.before[1]).load<T>(at);
  T second = job.op == BP_OP_SGD_STEP ? 0 : job.elements(job.before[2]).load<T>(at);
  T g = job.gradient.load<T>(at);
  const T rate = job.rate.load<T>(0);
  const auto decay = static_cast<T>(job.weight_decay), epsilon = static_cast<T>(job.epsilon);
  const auto blend = [&](int which, T old, T fresh) {
    return static_cast<T>(job.decays[which]) * old + static_cast<T>(1 - job.decays[which]) * fresh;
  };
  if (job.op == BP_OP_SGD_STEP) {
    first = static_cast<T>(job.decays[0]) * first + g + decay * p;
    p -= rate * first;
  } else if (job.op == BP_OP_ADAMW_STEP) {
    // 1 - beta^step, without the cancellation that float32 would suffer in the first steps.
    const T step = job.step.load<T>(0);
    const auto warmth = [&](int which) {
      return -expm1(step * log1p(static_cast<T>(job.decays[which] - 1)));
    };
    first = blend(0, first, g);
    second = blend(1, second, g * g);
    p = p * (1 - rate * decay) - rate * first / warmth(0) / (sqrt(second / warmth(1)) + epsilon);
  } else {
    g += decay * p;
    first = blend(0, first, g * g);
    const T delta = g * sqrt(second + epsilon) / sqrt(first + epsilon);
    second = blend(0, second, delta * delta);
    p -= rate * delta;
  }
  job.elements(job.after[0]).store(at, p);
  job.elements(job.after[1]).store(at, first);
  if (job.op != BP_OP_SGD_STEP) job.elements(job.after[2]).store(at, second);
}

}  // namespace

void update(const Stream& stream, Span<const Update> updates) {
  Parameters parameters{};
  unsigned blocks = 0;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Update& update = updates[i];
    blocks += thread_each(update.gradient.count()).blocks.x;
    parameters.items[i] = {static_cast<int>(update.op),
                           static_cast<int>(update.gradient.count()),
                           update.before[0].element,
                           blocks,
                           update.weight_decay,
                           update.epsilon,
                           {update.decays[0], update.decays[1]},
                           update.gradient,
                           update.rate,
                           update.step,
                           {update.before[0].data, update.before[1].data, update.before[2].data},
                           {update.after[0].data, update.after[1].data, update.after[2].data}};
  }
  with_float_type(updates[0].gradient.element, [&](auto zero) {
    launch(stream, {blocks}, update_kernel<decltype(zero)>, parameters);
  });
}

}  // namespace backplane::cuda::kernels
