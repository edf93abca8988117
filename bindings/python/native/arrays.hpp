// Tensors that cross between Python and Backplane through DLPack, without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <backplane/nn/session.hpp>
#include <memory>
#include <string>
#include <vector>

#include "gil.hpp"

namespace backplane::python {

/// Orders our use of GPU memory with other libraries' use, by way of CUDA's default stream.
class DefaultStream {
 public:
  explicit DefaultStream(const Device& device);

  /// Waits for what the stream holds now.
  void wait() const;
  /// Keeps the buffer's memory from being used again until what the stream holds now is over.
  void hold(bp_buffer buffer) const noexcept;

 private:
  Queue queue_;
  Buffer byte_;
};

/// A result that Python owns, in host or GPU memory.
class Tensor {
 public:
  explicit Tensor(Result result) : result_(std::move(result)) {}
  Tensor(Result result, int gpu, std::shared_ptr<const DefaultStream> stream);
  Tensor(Tensor&&) = default;
  ~Tensor();

  const TensorType& type() const { return result_.type(); }
  bool on_host() const { return !stream_; }

  /// A view that keeps `self`, the Python object of this tensor, alive.
  template <class Framework>
  nb::ndarray<Framework> view(nb::handle self) const;

 private:
  Result result_;
  Loan loan_;
  int gpu_ = 0;
  std::shared_ptr<const DefaultStream> stream_;
};

/// A NumPy array where NumPy can hold the tensor, and otherwise the tensor itself.
nb::object to_python(Tensor tensor);

/// The inputs of one call. Make and destroy it with the GIL, and use it without.
class Feed {
 public:
  /// Takes (name, array or DLPack capsule) pairs. An empty name stands for a position.
  explicit Feed(const nb::list& pairs);

  bool on_gpu() const { return on_gpu_; }

  /// Arguments that are valid while `borrowed` and this feed live. Whatever was writing to inputs
  /// on the GPU has finished.
  std::vector<Argument> arguments(const Device& device, const DefaultStream* stream,
                                  std::vector<Buffer>& borrowed) const;

 private:
  struct Entry {
    std::string name;
    std::string title;  ///< For messages.
    TensorType type;
    nb::ndarray<nb::ro, nb::c_contig> array;
  };

  std::vector<Entry> entries_;
  bool on_gpu_ = false;
};

/// Null unless the device can share memory with other CUDA libraries.
std::shared_ptr<const DefaultStream> default_stream_of(const Device& device);

void bind_tensor(nb::module_& module);

}  // namespace backplane::python
