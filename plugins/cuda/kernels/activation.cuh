// The activations that a kernel applies to its sums before it stores them.
#pragma once

#include "kernels/elements.cuh"

namespace backplane::cuda::kernels {

// The hardware's own approximations, which flush subnormals.

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ inline float fast_tanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

inline constexpr float log2_e = 1.44269504089F;

/// To about six digits, also in the tails. The fit is that of Numerical Recipes.
__device__ inline float fast_gelu(float x) {
  constexpr float fit[] = {0.17087277F,  -0.82215223F, 1.48851587F, -1.13520398F, 0.27886807F,
                           -0.18628806F, 0.09678418F,  0.37409196F, 1.00002368F,  -1.26551223F};
  const float t = fast_reciprocal(1 + 0.35355339F * fabsf(x));
  float exponent = fit[0] * log2_e;
#pragma unroll
  for (int i = 1; i < 10; ++i) exponent = fmaf(exponent, t, fit[i] * log2_e);
  const float tail = 0.5F * t * fast_exp2(fmaf(x, -0.5F * log2_e * x, exponent));
  return x * (x < 0 ? tail : 1 - tail);
}

enum class Accuracy {
  float32,
  half,    ///< Each result to the digits of 16 bits.
  product  ///< As much as a sum of 16-bit or TF32 terms has, so without the digits of a small tail.
};
template <class Stored>
inline constexpr Accuracy accuracy_of = sizeof(Stored) == 2 ? Accuracy::half : Accuracy::float32;

/// `each` replaces every value by a function of it.
template <Accuracy accuracy, class Each>
__device__ void activate_each(const Activation& activation, Each each) {
  constexpr bool is_exact = accuracy == Accuracy::float32, is_rough = accuracy == Accuracy::product;
  const auto logistic = [](float x) {
    return is_exact ? reciprocal(1 + expf(-x)) : fast_reciprocal(1 + fast_exp2(x * -log2_e));
  };
  // x times the logistic function of twice the argument.
  const auto gated = [&](float x, float argument) {
    return is_rough ? fmaf(0.5F * x, fast_tanh(argument), 0.5F * x) : x * logistic(2 * argument);
  };
  const float slope = activation.slope, shift = activation.shift;
  const auto clamped = [&](float x) {
    return smaller(larger(fmaf(slope, x, shift), activation.low), activation.high);
  };
  const Activation::Kind kind = activation.kind;
  if (kind == Activation::none) return;
  if (kind == Activation::relu) {
    each([](float x) { return is_rough ? larger(x, 0.0F) : x < 0 ? 0 : x; });
  } else if (kind == Activation::clamp) {
    activation.is_gate ? each([&](float x) { return x * clamped(x); }) : each(clamped);
  } else if (kind == Activation::sigmoid && activation.is_gate) {
    each([&](float x) { return gated(x, fmaf(0.5F * slope, x, 0.5F * shift)); });
  } else if (kind == Activation::sigmoid) {
    each([&](float x) { return logistic(fmaf(slope, x, shift)); });
  } else if (kind == Activation::tanh) {
    each([](float x) { return is_rough ? fast_tanh(x) : tanhf(x); });
  } else if (is_rough || kind == Activation::gelu_tanh) {
    // With a third term, the tanh form is within 0.00003 of the exact one.
    const float3 terms = kind == Activation::gelu ? float3{0.797508F, 0.0370056F, -0.000351519F}
                                                  : float3{0.79788456F, 0.035677408F, 0};
    each([&](float x) {
      const float square = is_rough ? fminf(x * x, 49) : x * x;
      return gated(x, x * (terms.x + square * (is_rough ? terms.y + square * terms.z : terms.y)));
    });
  } else {
    each([](float x) { return is_exact ? 0.5F * x * erfcf(x * -0.70710678F) : fast_gelu(x); });
  }
}

template <Accuracy accuracy, int N>
__device__ void activate(const Activation& activation, Pack<float, N>& values) {
  activate_each<accuracy>(activation, [&](auto function) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = function(values[i]);
  });
}
template <class Stored, int N>
__device__ void activate(const Activation& activation, Pack<float, N>& values) {
  activate<accuracy_of<Stored>>(activation, values);
}

}  // namespace backplane::cuda::kernels
