#include "arrays.hpp"

#include <nanobind/stl/string.h>

#include <string_view>

namespace backplane::python {
namespace {

using Code = nb::dlpack::dtype_code;

void* const legacy_default_stream = reinterpret_cast<void*>(1);

nb::dlpack::dtype dtype_of(bp_element element) {
  Code code = is_float(element) ? Code::Float : Code::Int;
  if (element == BP_BF16) code = Code::Bfloat;
  if (element == BP_U8) code = Code::UInt;
  if (element == BP_BOOL) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bp_element_size(element)),
          1};
}

bp_element element_from(nb::dlpack::dtype dtype, const std::string& title) {
  for (bp_element element = BP_F32; element <= BP_BOOL; ++element) {
    if (dtype == dtype_of(element)) return element;
  }
  std::string known;
  for (bp_element element = BP_F32; element <= BP_BOOL; ++element) {
    known += concat(known.empty() ? "" : ", ", element_name(element));
  }
  fail(BP_INVALID_ARGUMENT, title, " has an element type that is none of ", known);
}

bool is_on_gpu(int device_type) {
  return device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
}

}  // namespace

DefaultStream::DefaultStream(const Device& device)
    : queue_(device.create_queue()), byte_(device.allocate(1)) {}

// Following a stream only orders the queue's later work, so each of these adds a byte of it.
void DefaultStream::wait() const {
  char unused = 0;
  queue_.follow_stream(legacy_default_stream);
  queue_.read(byte_, &unused, 1);
}

void DefaultStream::hold(bp_buffer buffer) const noexcept {
  // These fail only where nothing can use the memory again, as after a shutdown.
  bp_queue_follow_stream(queue_.handle(), legacy_default_stream);
  bp_queue_copy(queue_.handle(), byte_.handle(), 0, buffer, 0, 1, nullptr);
}

std::shared_ptr<const DefaultStream> default_stream_of(const Device& device) {
  if (std::string_view(device.info().family) != "cuda" ||
      !device.has(BP_FEATURE_STREAMS | BP_FEATURE_DEVICE_POINTERS)) {
    return nullptr;
  }
  return std::make_shared<DefaultStream>(device);
}

Tensor::Tensor(Result result, int gpu, std::shared_ptr<const DefaultStream> stream)
    : result_(std::move(result)), gpu_(gpu), stream_(std::move(stream)) {
  if (type().bytes() == 0) return;
  void* address = nullptr;
  const auto loan =
      detail::get<bp_loan>(bp_buffer_lend, result_.handle(), BP_MEMORY_DEVICE, &address);
  loan_ = Loan(loan, address);
}

Tensor::~Tensor() {
  // A consumer lets go of a tensor as soon as it has queued the kernels that read it.
  if (loan_) stream_->hold(result_.handle());
}

template <class Framework>
nb::ndarray<Framework> Tensor::view(nb::handle self) const {
  std::size_t shape[BP_MAX_RANK] = {};
  std::ranges::copy(type().shape, shape);
  return nb::ndarray<Framework>(on_host() ? result_.data() : loan_.data(), type().rank(), shape,
                                self, nullptr, dtype_of(type().element),
                                on_host() ? nb::device::cpu::value : nb::device::cuda::value, gpu_);
}

nb::object to_python(Tensor tensor) {
  const bool fits_numpy = tensor.on_host() && tensor.type().element != BP_BF16;
  nb::object owner = nb::cast(std::move(tensor));
  return fits_numpy ? nb::inst_ptr<Tensor>(owner)->view<nb::numpy>(owner).cast() : owner;
}

Feed::Feed(const nb::list& pairs) {
  entries_.reserve(pairs.size());
  for (const nb::handle pair : pairs) {
    Entry& entry = entries_.emplace_back();
    entry.name = nb::cast<std::string>(pair[0]);
    entry.title = entry.name.empty() ? concat("input ", entries_.size() - 1)
                                     : concat("input '", entry.name, "'");
    if (!nb::try_cast(pair[1], entry.array, false)) {
      fail(BP_INVALID_ARGUMENT, entry.title, " is not a dense, row-major array of numbers");
    }
    const int place = entry.array.device_type();
    if (is_on_gpu(place)) {
      on_gpu_ = true;
    } else if (place != nb::device::cpu::value && place != nb::device::cuda_host::value) {
      fail(BP_UNSUPPORTED, entry.title, " is neither in host memory nor on a CUDA device");
    }
    entry.type = {element_from(entry.array.dtype(), entry.title),
                  Ints(entry.array.shape_ptr(), entry.array.ndim())};
  }
}

std::vector<Argument> Feed::arguments(const Device& device, const DefaultStream* stream,
                                      std::vector<Buffer>& borrowed) const {
  std::vector<Argument> arguments;
  arguments.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const std::size_t bytes = entry.type.bytes();
    Argument argument(entry.type, entry.array.data(), bytes);
    if (is_on_gpu(entry.array.device_type())) {
      const int gpu = entry.array.device_id();
      if (stream == nullptr || gpu != static_cast<int>(device.info().index)) {
        fail(BP_INVALID_ARGUMENT, entry.title, " is on GPU ", gpu, ", whose memory ", device.id(),
             " cannot use; move it to the host, or open 'cuda:", gpu, "' without isolation");
      }
      if (bytes > 0) {
        void* address = const_cast<void*>(entry.array.data());
        borrowed.push_back(device.borrow(address, bytes, nullptr, BP_MEMORY_DEVICE));
        argument = Argument(entry.type, borrowed.back());
      }
    }
    arguments.push_back(argument.named(entry.name));
  }
  if (on_gpu_) stream->wait();
  return arguments;
}

void bind_tensor(nb::module_& module) {
  // The work that made a tensor is over, so a consumer's stream has nothing to wait for.
  const auto view = [](nb::handle_t<Tensor> self) {
    return nb::inst_ptr<Tensor>(self)->view<nb::array_api>(self).cast();
  };
  nb::class_<Tensor>(module, "Tensor",
                     "A result that NumPy cannot hold: on a GPU, or of bfloat16. Give it to "
                     "torch.from_dlpack or the like, or to another run.")
      .def_prop_ro("dtype", [](const Tensor& self) { return element_name(self.type().element); })
      .def_prop_ro("shape",
                   [](const Tensor& self) {
                     nb::list extents;
                     for (const std::int64_t extent : self.type().shape) extents.append(extent);
                     return nb::tuple(extents);
                   })
      .def("__dlpack__",
           [view](nb::handle_t<Tensor> self, const nb::kwargs& options) {
             return view(self).attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__",
           [view](nb::handle_t<Tensor> self) { return view(self).attr("__dlpack_device__")(); })
      .def("__repr__", [](const Tensor& self) {
        return concat("<backplane.Tensor ", self.type(), self.on_host() ? ">" : " on a GPU>");
      });
}

}  // namespace backplane::python
