#include "gemm/heuristics.hpp"

namespace backplane::cuda {
namespace {

/// Our tiles are best where a product is so small that its time is mostly latency, and where the
/// channels are too few for cuDNN's tiles. The limits are in multiplications for each
/// multiprocessor; cuBLASLt takes over sooner than cuDNN, which is also slow to start.
bool favours_tiles(const Gemm& gemm, const Capabilities& gpu) {
  const std::int64_t load = gemm.y.count() * gemm.k() / gpu.multiprocessors;
  // They also save a pass over the result of a short sum, if the vendor lacks its epilogue.
  if (!gemm.has_vendor_epilogue() && gemm.k() <= 256) return true;
  if (gemm.as_matmul()) return load <= 2'000'000;
  return load <= 8'000'000 || gemm.a.shape[1] < 32;
}

double vendor_nanoseconds(const Gemm& gemm, const Capabilities& gpu) {
  const auto pass = [&](const Layout& over) {
    return 2000 + 2.2 * static_cast<double>(over.bytes()) / gpu.gigabytes_per_second;
  };
  const bool is_matmul = gemm.as_matmul().has_value();
  Gemm plain = gemm;
  plain.prologue = {};
  const bool is_short = gemm.k() <= 256;
  const bool takes_all = !gemm.prologue && plain.has_vendor_epilogue();
  double over_roofline = is_short ? 1.7 : takes_all ? 1.35 : 1.5;
  if (!is_matmul)
    over_roofline = gemm.groups > 1 ? 6 : is_short || gemm.a.element == BP_F32 ? 4 : 2.2;
  double time = roofline_nanoseconds(gemm, gpu) * over_roofline + (is_matmul ? 3000 : 8000);
  if (gemm.prologue) time += pass(gemm.a);
  if (!plain.has_vendor_epilogue() || !(is_matmul || gemm.is_regular())) time += pass(gemm.y);
  return time;
}

}  // namespace

std::optional<Kernel> favoured_own_kernel(const Gemm& gemm, const Capabilities& gpu) {
  const auto first_of = [](const Candidates& all) { return all.empty() ? std::nullopt : all[0](); };
  std::optional<Kernel> best;
  if (gemm.op != BP_OP_MATMUL && gemm.op != BP_OP_CONV) return best;
  if (favours_tiles(gemm, gpu)) best = first_of(tiled_candidates(gemm, gpu));
  double least = best ? best->nanoseconds : vendor_nanoseconds(gemm, gpu);
  for (const auto& candidates : {wgmma_candidates, halo_candidates, float32_candidates}) {
    std::optional<Kernel> kernel = first_of(candidates(gemm, gpu));
    if (!kernel || kernel->nanoseconds >= least) continue;
    least = kernel->nanoseconds;
    best = std::move(kernel);
  }
  return best;
}

bool is_far_off(double nanoseconds, const Gemm& gemm, const Capabilities& gpu) {
  return nanoseconds > 5 * roofline_nanoseconds(gemm, gpu) + 40'000;
}

}  // namespace backplane::cuda
