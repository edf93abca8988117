#include "products/stopwatch.hpp"

#include <limits>

#include "runtime/capture.hpp"

namespace backplane::cuda {

Stopwatch::Stopwatch(const Product& product, const Capabilities& gpu, Memory& memory,
                     Libraries& libraries)
    : memory_(memory), lane_{{stream_.get(), gpu, gpu.has_early_launch()}, &libraries} {
  const std::int64_t channels = product.y.shape[product.op == BP_OP_MATMUL ? 2 : 1];
  const Layout bias = product.bias ? Layout::dense(product.y.element, {channels}) : Layout{};
  const Layout residual = product.residual ? product.y : Layout{};
  for (const Layout& layout : {product.a, product.b, bias, residual, product.y, Layout{}}) {
    blocks_.push_back(memory.allocate(Memory::Use::scratch, layout ? layout.span_bytes() : 0));
    operands_.push_back({layout, blocks_.back().address()});
  }
  for (const Memory::Block& block : blocks_) {
    // Small ordinary numbers in every float type.
    constexpr int pattern = 0x2C;
    if (block.bytes() == 0) continue;
    check(cudaMemsetAsync(block.address(), pattern, block.bytes(), lane_.handle),
          "timing a kernel");
  }
}

Stopwatch::~Stopwatch() { static_cast<void>(cudaStreamSynchronize(lane_.handle)); }

float Stopwatch::microseconds(const Kernel& kernel) {
  constexpr int launches = 8;
  constexpr int rounds = 3;
  Memory::Block& workspace = blocks_[Product::of_workspace];
  if (const auto bytes = static_cast<std::uint64_t>(kernel.workspace_bytes);
      bytes > workspace.bytes()) {
    workspace = memory_.allocate(Memory::Use::scratch, bytes);
    operands_[Product::of_workspace].data = workspace.address();
  }
  // The first launch loads code, which must not happen in a capture.
  kernel.launch(lane_, operands_);
  Capture capture(lane_.handle);
  for (int i = 0; i < launches; ++i) kernel.launch(lane_, operands_);
  const Replay graph = capture.finish();

  float best = std::numeric_limits<float>::infinity();
  for (int round = 0; round < rounds; ++round) {
    // A short graph would be over before the host had submitted what follows it.
    if (best < 0.25F) replay(graph, lane_.handle);
    check(cudaEventRecord(start_.get(), lane_.handle), "timing a kernel");
    replay(graph, lane_.handle);
    check(cudaEventRecord(end_.get(), lane_.handle), "timing a kernel");
    synchronize(lane_.handle);
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), "timing a kernel");
    best = std::min(best, milliseconds);
  }
  return best * 1000 / launches;
}

}  // namespace backplane::cuda
