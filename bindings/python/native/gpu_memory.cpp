// Tensors in a GPU's memory that no run has made.
#include "arrays.hpp"
#include "bindings.hpp"

namespace backplane::python {
namespace {

class GpuMemory {
 public:
  explicit GpuMemory(const Device& device)
      : device_(detail::get<bp_device>(bp_duplicate, device.handle())),
        queue_(device.create_queue()),
        order_(stream_order_of(device)) {
    if (!order_) fail(BP_UNSUPPORTED, device.id(), " cannot share its memory with other libraries");
  }

  Tensor allocate(nb::handle described) const {
    const TensorType type = type_from(described);
    const ReleasedGil released;
    Buffer buffer = device_.allocate(std::max<std::uint64_t>(type.bytes(), 1));
    return {Result({type.to_c(), buffer.detach(), nullptr}), static_cast<int>(device_.info().index),
            order_};
  }

  /// Takes the target and the source as a Feed does. One of them at least is on this GPU.
  void copy(const nb::list& pairs) const {
    const Feed feed(pairs);
    const ReleasedGil released;
    std::vector<Buffer> borrowed;
    const std::vector<Argument> ends = feed.arguments(device_, order_.get(), borrowed);
    const bp_argument target = ends.at(0).to_c();
    const bp_argument source = ends.at(1).to_c();
    const TensorType type = TensorType::from(source.type);
    if (TensorType::from(target.type) != type) {
      fail(BP_INVALID_ARGUMENT, "cannot copy ", type, " to ", TensorType::from(target.type));
    }
    if (type.bytes() == 0) return;
    if (target.place.buffer == 0) {
      queue_.read(source.place, const_cast<void*>(target.data), type.bytes());
    } else if (source.place.buffer == 0) {
      queue_.wait(queue_.write(target.place, source.data, type.bytes()));
    } else {
      queue_.wait(queue_.copy(target.place, source.place, type.bytes()));
    }
  }

 private:
  Device device_;
  Queue queue_;
  std::shared_ptr<const StreamOrder> order_;
};

}  // namespace

void bind_gpu_memory(nb::module_& module) {
  nb::class_<GpuMemory>(module, "GpuMemory")
      .def(nb::init<const Device&>(), WithoutGil())
      .def("allocate", &GpuMemory::allocate)
      .def("copy", &GpuMemory::copy);
}

}  // namespace backplane::python
