#include "bench/peak.hpp"

#include <backplane/host/operators.hpp>
#include <future>
#include <thread>

#include "bench/timing.hpp"
#include "run/prepared.hpp"

namespace backplane::cli {
namespace {

using Floats4 = float __attribute__((vector_size(16)));
using Floats8 = float __attribute__((vector_size(32)));
using Floats16 = float __attribute__((vector_size(64)));

constexpr int rounds = 100'000;

/// Gives the operations done. There are enough independent chains to keep every unit busy.
template <class Floats, int chains>
[[gnu::always_inline]] inline double multiply_and_add() {
  volatile float unknown = 0.5F;
  const Floats factor = Floats{} + unknown;
  Floats sums[chains];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = Floats{} + unknown;
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = sum * factor + factor;
  }
  Floats total{};
#pragma GCC unroll 24
  for (const Floats& sum : sums) total += sum;
  constexpr int lanes = sizeof(Floats) / sizeof(float);
  for (int lane = 0; lane < lanes; ++lane) unknown = total[lane];
  return 2.0 * lanes * chains * rounds;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double with_avx512() { return multiply_and_add<Floats16, 12>(); }
[[gnu::target("avx2,fma")]] double with_avx2() { return multiply_and_add<Floats8, 12>(); }

double with_widest_vectors() {
  if (__builtin_cpu_supports("avx512f")) return with_avx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2();
  return multiply_and_add<Floats4, 12>();
}
#else
double with_widest_vectors() { return multiply_and_add<Floats4, 24>(); }
#endif

}  // namespace

double cpu_peak_gflops(std::uint32_t threads) {
  // The median of short bursts leaves out those that another process interrupted.
  const auto one_thread = [] {
    double flops = 0;
    const auto times = time_calls([&] { flops = with_widest_vectors(); }, 0.1, 3);
    return flops / percentile(times, 0.5) / 1e6;
  };
  std::vector<std::future<double>> rates(std::min(threads, std::thread::hardware_concurrency()));
  for (auto& rate : rates) rate = std::async(std::launch::async, one_thread);
  double total = 0;
  for (auto& rate : rates) total += rate.get();
  return total;
}

double product_peak_gflops(const Device& device, bp_precision precision) {
  double best = 0, milliseconds = 0;
  for (std::int64_t side = 256; side <= 4096 && milliseconds < 20; side *= 2) {
    const TensorType type{BP_F32, {side, side}};
    Graph graph(precision);
    const Value a = graph.input(type);
    graph.output(matmul(a, a));
    if (device.supports(graph)[0].accepted == 0) break;

    Prepared prepared(device);
    const Plan plan = prepared.queue().prepare(graph);
    const std::vector<float> values(static_cast<std::size_t>(type.count()), 0.3F);
    prepared.add_input(values.data(), type.bytes());
    prepared.add_output(type);
    prepared.run = [&plan](Bindings inputs, Bindings outputs) { return plan.run(inputs, outputs); };
    milliseconds = std::ranges::min(time_calls(prepared, 0.05, 4));
    best = std::max(best, 2 * static_cast<double>(side * side * side) / milliseconds / 1e6);
  }
  return best;
}

}  // namespace backplane::cli
