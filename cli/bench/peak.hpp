#pragma once

#include <backplane/host/device.hpp>

namespace backplane::cli {

/// The float32 GFLOP/s of that many threads that do nothing but multiply and add in registers, with
/// the widest vectors that this CPU has.
double cpu_peak_gflops(std::uint32_t threads);

/// The GFLOP/s of the device's best square matrix product; 0 if it declines them.
double product_peak_gflops(const Device& device, bp_precision precision);

}  // namespace backplane::cli
