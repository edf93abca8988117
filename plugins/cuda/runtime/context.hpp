#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "kernels/status.hpp"

namespace backplane::cuda {

/// One reference to a GPU's primary context, which the host and its other libraries share.
class Context {
 public:
  explicit Context(int ordinal);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  int ordinal() const { return ordinal_; }

  /// Makes the context current, and puts the host's own back afterwards. Meanwhile, our calls do
  /// not disturb a graph capture on another of the host's threads. Every call into CUDA needs one,
  /// destructors too: a class keeps an optional Scope as its first member, and fills it when it is
  /// destroyed.
  class Scope {
   public:
    explicit Scope(const Context& context) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const Context& context_;
    bool pushed_;
    CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

 private:
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext handle_ = nullptr;
  // The driver is not linked, so that the plugin loads on a machine that has none.
  CUresult (*push_)(CUcontext) = nullptr;
  CUresult (*pop_)(CUcontext*) = nullptr;
  CUresult (*release_)(CUdevice) = nullptr;
  CUresult (*exchange_capture_mode_)(CUstreamCaptureMode*) = nullptr;
};

template <auto destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    static_cast<void>(destroy(handle));
  }
};

/// Owns a handle of CUDA or one of its libraries.
template <class Handle, auto destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

/// A stream that does not wait for the host's default stream.
OwnedStream make_stream();
OwnedEvent make_event(unsigned flags = cudaEventDisableTiming);

inline void synchronize(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "waiting for queued work");
}

}  // namespace backplane::cuda
