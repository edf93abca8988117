#pragma once

#include "gemm/gemm.hpp"

namespace backplane::cuda {

/// The quickest of our own kernels, if it should beat the vendor's, together with the passes over
/// memory that those would need besides.
std::optional<Kernel> favoured_own_kernel(const Gemm& gemm, const Capabilities& gpu);

/// Whether a time is so far above the roofline that another kernel is likely to be much quicker.
bool is_far_off(double nanoseconds, const Gemm& gemm, const Capabilities& gpu);

}  // namespace backplane::cuda
