#pragma once

#include "gemm/gemm.hpp"
#include "runtime/memory.hpp"

namespace backplane::cuda {

/// Times kernels for one product as a plan would run them: in a graph, one behind the other.
class KernelTimer {
 public:
  KernelTimer(const Gemm& gemm, const Capabilities& gpu, Memory& memory, Libraries& libraries);
  KernelTimer(const KernelTimer&) = delete;
  KernelTimer& operator=(const KernelTimer&) = delete;
  ~KernelTimer();

  float microseconds(const Kernel& kernel);
  /// From a single launch, and so with some of the host's time.
  float rough_microseconds(const Kernel& kernel);

 private:
  template <class Work>
  float milliseconds_of(Work work);

  Memory& memory_;
  OwnedStream stream_ = make_stream();
  OwnedEvent start_ = make_event(cudaEventDefault);
  OwnedEvent end_ = make_event(cudaEventDefault);
  LaunchContext context_;
  std::vector<Memory::Block> blocks_;
  std::vector<Tensor> operands_;
};

}  // namespace backplane::cuda
