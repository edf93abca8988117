#pragma once

#include "products/product.hpp"
#include "runtime/memory.hpp"

namespace backplane::cuda {

/// Times kernels for one product as a plan would run them: in a graph, one behind the other.
class Stopwatch {
 public:
  Stopwatch(const Product& product, const Capabilities& gpu, Memory& memory, Libraries& libraries);
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch();

  float microseconds(const Kernel& kernel);

 private:
  Memory& memory_;
  OwnedStream stream_ = make_stream();
  OwnedEvent start_ = make_event(cudaEventDefault);
  OwnedEvent end_ = make_event(cudaEventDefault);
  Lane lane_;
  std::vector<Memory::Block> blocks_;
  std::vector<Tensor> operands_;
};

}  // namespace backplane::cuda
