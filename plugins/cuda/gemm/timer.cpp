#include "gemm/timer.hpp"

#include <limits>

#include "runtime/capture.hpp"

namespace backplane::cuda {

KernelTimer::KernelTimer(const Gemm& gemm, const Capabilities& gpu, Memory& memory,
                         Libraries& libraries)
    : memory_(memory),
      context_{{stream_.get(), gpu, gpu.has_dependent_launch() && gpu.has_graph_edge_data()},
               &libraries} {
  const std::int64_t channels = gemm.y.shape[gemm.op == BP_OP_MATMUL ? 2 : 1];
  const Layout bias = gemm.bias ? Layout::dense(gemm.y.element, {channels}) : Layout{};
  const kernels::ChannelAffine& first = gemm.prologue;
  for (const Layout& layout : std::initializer_list<Layout>{gemm.a,
                                                            gemm.b,
                                                            bias,
                                                            gemm.residual,
                                                            first.centre,
                                                            first.scale,
                                                            first.shift,
                                                            gemm.y,
                                                            {}}) {
    blocks_.push_back(memory.allocate(Memory::Use::scratch, layout ? span_bytes(layout) : 0));
    operands_.push_back({layout, blocks_.back().address()});
  }
  for (const Memory::Block& block : blocks_) {
    // Small ordinary numbers in every float type.
    constexpr int pattern = 0x2C;
    if (block.bytes() == 0) continue;
    check(cudaMemsetAsync(block.address(), pattern, block.bytes(), context_.handle),
          "timing a kernel");
  }
}

KernelTimer::~KernelTimer() { static_cast<void>(cudaStreamSynchronize(context_.handle)); }

template <class Work>
float KernelTimer::milliseconds_of(Work work) {
  check(cudaEventRecord(start_.get(), context_.handle), "timing a kernel");
  work();
  check(cudaEventRecord(end_.get(), context_.handle), "timing a kernel");
  synchronize(context_.handle);
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), "timing a kernel");
  return milliseconds;
}

float KernelTimer::rough_microseconds(const Kernel& kernel) {
  Memory::Block& workspace = blocks_[Gemm::of_workspace];
  if (const auto bytes = static_cast<std::uint64_t>(kernel.workspace_bytes);
      bytes > workspace.bytes()) {
    workspace = memory_.allocate(Memory::Use::scratch, bytes);
    operands_[Gemm::of_workspace].data = workspace.address();
  }
  // The first launch loads code.
  kernel.launch(context_, operands_);
  return 1000 * milliseconds_of([&] { kernel.launch(context_, operands_); });
}

float KernelTimer::microseconds(const Kernel& kernel) {
  constexpr int launches = 8;
  constexpr int rounds = 3;
  constexpr float long_microseconds = 200;
  if (const float once = rough_microseconds(kernel); once > long_microseconds) return once;
  Capture capture(context_.handle);
  for (int i = 0; i < launches; ++i) kernel.launch(context_, operands_);
  const GraphExec graph = capture.finish();

  float best = std::numeric_limits<float>::infinity();
  for (int round = 0; round < rounds; ++round) {
    // A short graph would be over before the host had submitted what follows it.
    if (best < 0.25F) replay(graph, context_.handle);
    best = std::min(best, milliseconds_of([&] { replay(graph, context_.handle); }));
  }
  return best * 1000 / launches;
}

}  // namespace backplane::cuda
