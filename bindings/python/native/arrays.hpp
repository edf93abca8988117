// Tensors that cross between Python and Backplane through DLPack, without a copy.
#pragma once

#include <nanobind/ndarray.h>

#include <backplane/nn/session.hpp>
#include <memory>
#include <string>
#include <vector>

#include "gil.hpp"
#include "streams.hpp"

namespace backplane::python {

/// From the name of an element type, and a shape.
TensorType type_from(nb::handle described);

/// A result that Python owns, in host or GPU memory.
class Tensor {
 public:
  explicit Tensor(Result result) : result_(std::move(result)) {}
  Tensor(Result result, int gpu, std::shared_ptr<const StreamOrder> order);
  Tensor(Tensor&&) = default;
  ~Tensor();

  const TensorType& type() const { return result_.type(); }
  bool on_host() const { return !order_; }
  void* address() const { return on_host() ? result_.data() : loan_.data(); }

  int gpu() const { return gpu_; }
  /// Its buffer, if it was made with that order, and so on that order's device. Otherwise 0.
  bp_buffer buffer_for(const StreamOrder* order) const {
    return order == order_.get() ? result_.handle() : 0;
  }

  /// Call it before the address is given out. It notes that this stream and the default one may use
  /// the tensor for as long as it lives. Needs the GIL, and so does the destructor from then on.
  void used_on(StreamId stream);
  /// Empty while only our own runs have seen it, which are over when they return.
  const std::vector<StreamId>& streams() const { return streams_; }

  /// A view that keeps `self`, the Python object of this tensor, alive. `element` may be another of
  /// the same size.
  template <class Framework>
  nb::ndarray<Framework> view(nb::handle self, bp_element element = 0) const;

 private:
  Result result_;
  Loan loan_;
  int gpu_ = 0;
  std::shared_ptr<const StreamOrder> order_;
  std::vector<StreamId> streams_;
  std::vector<nb::object> stream_owners_;
};

/// A NumPy array where NumPy can hold the tensor, and otherwise the tensor itself.
nb::object to_python(Tensor tensor);

/// The inputs of one call. Make and destroy it with the GIL, and use it without.
class Feed {
 public:
  /// Takes (name, value) pairs. An empty name stands for a position. A value is an array, or a
  /// DLPack capsule and the stream to wait for, or None for an empty sequence, or a list of what
  /// `type_from` takes, for planning.
  explicit Feed(const nb::list& pairs);

  bool on_gpu() const { return on_gpu_; }

  /// Arguments that are valid while `borrowed` and this feed live. Whatever was writing to inputs
  /// on the GPU has finished.
  std::vector<Argument> arguments(const Device& device, const StreamOrder* order,
                                  std::vector<Buffer>& borrowed) const;

 private:
  struct Entry {
    std::string name;
    TensorType type{0, {}};
    nb::object owner;  ///< Of `tensor`.
    const Tensor* tensor =
        nullptr;  ///< A result on a GPU. Anything else with elements is an array.
    nb::ndarray<nb::ro, nb::c_contig> array;
  };

  void take_array(Entry& entry, nb::object value);
  /// For messages.
  std::string title_of(const Entry& entry) const;

  std::vector<Entry> entries_;
  bool on_gpu_ = false;
  std::vector<StreamId> streams_;  ///< Those that may be writing to inputs on the GPU.
};

void bind_tensor(nb::module_& module);

}  // namespace backplane::python
