#include "arrays.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>

namespace backplane::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype dtype_of(bp_element element) {
  Code code = is_float(element) ? Code::Float : Code::Int;
  if (element == BP_BF16) code = Code::Bfloat;
  if (is_unsigned(element)) code = Code::UInt;
  if (element == BP_BOOL) code = Code::Bool;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * bp_element_size(element)),
          1};
}

[[noreturn]] void refuse_element(const std::string& title) {
  std::string known;
  for (const bp_element element : all_elements) {
    known += concat(known.empty() ? "" : ", ", element_name(element));
  }
  fail(BP_INVALID_ARGUMENT, title, " has an element type that is none of ", known);
}

bool is_on_gpu(int device_type) {
  return device_type == nb::device::cuda::value || device_type == nb::device::cuda_managed::value;
}

void add_stream(std::vector<StreamId>& streams, StreamId stream) {
  if (std::ranges::find(streams, stream) == streams.end()) streams.push_back(stream);
}

/// A tensor that was dropped while one of its streams was being captured.
struct Dropped {
  Result result;
  std::shared_ptr<const StreamOrder> order;
  std::vector<StreamId> streams;
  std::vector<nb::object> stream_owners;
};

/// Guarded by the GIL. It is never destroyed, since Python ends before static destructors run.
std::vector<Dropped>& postponed_drops() {
  static auto* const all = new std::vector<Dropped>;
  return *all;
}

void retry_postponed_drops() {
  // Letting go of a Python object may drop further tensors.
  for (Dropped& each : std::exchange(postponed_drops(), {})) {
    if (!each.order->hold(each.result.handle(), each.streams))
      postponed_drops().push_back(std::move(each));
  }
}

/// CuPy destroys a stream with its object, whereas PyTorch and JAX keep theirs.
nb::object current_cupy_stream() {
  const nb::object cupy = nb::module_::import_("sys").attr("modules").attr("get")("cupy");
  return cupy.is_none() ? cupy : cupy.attr("cuda").attr("get_current_stream")();
}

/// `gpu` is negative for host memory.
template <class Framework>
nb::ndarray<Framework> view_of(void* address, const TensorType& type, int gpu, nb::handle owner) {
  std::size_t shape[BP_MAX_RANK] = {};
  std::ranges::copy(type.shape, shape);
  return nb::ndarray<Framework>(address, type.rank(), shape, owner, nullptr, dtype_of(type.element),
                                gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value,
                                std::max(gpu, 0));
}

/// NumPy's own types have no bfloat16, and so neither has its DLPack.
nb::object to_numpy(nb::handle_t<Tensor> self) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  if (!tensor.on_host()) {
    fail(BP_INVALID_ARGUMENT, "the tensor is on a GPU; give it to torch.from_dlpack or the like");
  }
  if (tensor.type().element != BP_BF16) return tensor.view<nb::numpy>(self).cast();
  const nb::object bfloat16 = nb::module_::import_("ml_dtypes").attr("bfloat16");
  return tensor.view<nb::numpy>(self, BP_U16).cast().attr("view")(bfloat16);
}

}  // namespace

TensorType type_from(nb::handle described) {
  const auto name = nb::cast<std::string>(described[0]);
  const auto* element = std::ranges::find(all_elements, name, element_name);
  if (element == std::end(all_elements)) fail(BP_INVALID_ARGUMENT, "no tensor can be of ", name);
  return {*element, Ints(nb::cast<std::vector<std::int64_t>>(described[1]))};
}

Tensor::Tensor(Result result, int gpu, std::shared_ptr<const StreamOrder> order)
    : result_(std::move(result)), gpu_(gpu), order_(std::move(order)) {
  if (type().bytes() == 0) return;
  void* address = nullptr;
  const auto loan =
      detail::get<bp_loan>(bp_buffer_lend, result_.handle(), BP_MEMORY_DEVICE, &address);
  loan_ = Loan(loan, address);
}

Tensor::~Tensor() {
  // A consumer lets go of a tensor as soon as it has queued the kernels that read it.
  if (!loan_ || streams_.empty() || order_->hold(result_.handle(), streams_)) return;
  postponed_drops().push_back(
      {std::move(result_), order_, std::move(streams_), std::move(stream_owners_)});
}

void Tensor::used_on(StreamId stream) {
  if (!loan_) return;
  add_stream(streams_, legacy_default_stream);
  if (stream <= legacy_default_stream || std::ranges::find(streams_, stream) != streams_.end())
    return;
  stream_owners_.push_back(current_cupy_stream());
  streams_.push_back(stream);
}

template <class Framework>
nb::ndarray<Framework> Tensor::view(nb::handle self, bp_element element) const {
  const TensorType seen{element != 0 ? element : type().element, type().shape};
  return view_of<Framework>(address(), seen, on_host() ? -1 : gpu_, self);
}

nb::object to_python(Tensor tensor) {
  const bool fits_numpy = tensor.on_host() && tensor.type().element != BP_BF16;
  nb::object owner = nb::cast(std::move(tensor));
  return fits_numpy ? nb::inst_ptr<Tensor>(owner)->view<nb::numpy>(owner).cast() : owner;
}

Feed::Feed(const nb::list& pairs) {
  retry_postponed_drops();
  entries_.reserve(pairs.size());
  for (const nb::handle pair : pairs) {
    Entry& entry = entries_.emplace_back();
    entry.name = nb::cast<std::string>(pair[0]);
    nb::object value = pair[1];
    if (nb::isinstance<Tensor>(value) && !nb::inst_ptr<Tensor>(value)->on_host()) {
      entry.tensor = nb::inst_ptr<Tensor>(value);
      entry.owner = std::move(value);
      entry.type = entry.tensor->type();
      on_gpu_ = true;
      // A consumer may have written to it.
      for (const StreamId stream : entry.tensor->streams()) add_stream(streams_, stream);
    } else if (nb::isinstance<nb::list>(value)) {
      entry.type = type_from(value);
    } else if (!value.is_none()) {
      take_array(entry, std::move(value));
    }
  }
}

void Feed::take_array(Entry& entry, nb::object value) {
  if (nb::isinstance<nb::tuple>(value)) {
    add_stream(streams_, nb::cast<StreamId>(value[1]));
    value = nb::object(value[0]);
  }
  if (!nb::try_cast(value, entry.array, false)) {
    fail(BP_INVALID_ARGUMENT, title_of(entry), " is not a dense, row-major array of numbers");
  }
  const int place = entry.array.device_type();
  if (is_on_gpu(place)) {
    on_gpu_ = true;
    add_stream(streams_, legacy_default_stream);
  } else if (place != nb::device::cpu::value && place != nb::device::cuda_host::value) {
    fail(BP_UNSUPPORTED, title_of(entry), " is neither in host memory nor on a CUDA device");
  }
  const auto* element = std::ranges::find(all_elements, entry.array.dtype(), dtype_of);
  if (element == std::end(all_elements)) refuse_element(title_of(entry));
  entry.type = {*element, Ints(entry.array.shape_ptr(), entry.array.ndim())};
}

std::string Feed::title_of(const Entry& entry) const {
  return entry.name.empty() ? concat("input ", &entry - entries_.data())
                            : concat("input '", entry.name, "'");
}

std::vector<Argument> Feed::arguments(const Device& device, const StreamOrder* order,
                                      std::vector<Buffer>& borrowed) const {
  const auto on_device = [&](const Entry& entry, int gpu, const void* address) {
    if (order == nullptr || gpu != static_cast<int>(device.info().index)) {
      fail(BP_INVALID_ARGUMENT, title_of(entry), " is on GPU ", gpu, ", whose memory ", device.id(),
           " cannot use; move it to the host, or open 'cuda:", gpu, "' without isolation");
    }
    const std::size_t bytes = entry.type.bytes();
    if (bytes == 0) return Argument(entry.type, address, bytes);
    borrowed.push_back(device.borrow(const_cast<void*>(address), bytes, nullptr, BP_MEMORY_DEVICE));
    return Argument(entry.type, borrowed.back());
  };
  const auto argument_for = [&](const Entry& entry) {
    if (entry.tensor != nullptr) {
      const bp_buffer own = entry.tensor->buffer_for(order);
      return own != 0 ? Argument(entry.type, bp_binding{own, 0})
                      : on_device(entry, entry.tensor->gpu(), entry.tensor->address());
    }
    if (!entry.array.is_valid()) return Argument(entry.type);
    return is_on_gpu(entry.array.device_type())
               ? on_device(entry, entry.array.device_id(), entry.array.data())
               : Argument(entry.type, entry.array.data(), entry.type.bytes());
  };
  std::vector<Argument> arguments;
  arguments.reserve(entries_.size());
  for (const Entry& entry : entries_) arguments.push_back(argument_for(entry).named(entry.name));
  if (on_gpu_ && !streams_.empty()) order->wait(streams_);
  return arguments;
}

void bind_tensor(nb::module_& module) {
  module.def("view", [](std::uintptr_t address, nb::handle described, int gpu, nb::handle owner) {
    return view_of<nb::array_api>(std::bit_cast<void*>(address), type_from(described), gpu, owner)
        .cast();
  });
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
           [](nb::handle_t<Tensor> self, const nb::kwargs& options) {
             // The work that made a tensor is over, so a consumer's stream has nothing to wait for.
             Tensor& tensor = *nb::inst_ptr<Tensor>(self);
             const bool names_stream = options.contains("stream") && !options["stream"].is_none();
             tensor.used_on(names_stream ? nb::cast<StreamId>(options["stream"])
                                         : legacy_default_stream);
             return tensor.view<nb::array_api>(self).cast().attr("__dlpack__")(**options);
           })
      .def("__dlpack_device__",
           [](const Tensor& self) {
             const int place = self.on_host() ? nb::device::cpu::value : nb::device::cuda::value;
             return nb::make_tuple(place, self.gpu());
           })
      .def("__array__",
           [](nb::handle_t<Tensor> self, const nb::args& dtype, const nb::kwargs& options) {
             const nb::object convert = nb::module_::import_("numpy").attr("asarray");
             return convert(to_numpy(self), *dtype, **options);
           })
      .def("_streams", &Tensor::streams)
      .def("data_ptr",
           [](Tensor& self) {
             self.used_on(legacy_default_stream);
             return std::bit_cast<std::uintptr_t>(self.address());
           })
      .def("__repr__", [](const Tensor& self) {
        return concat("<backplane.Tensor ", self.type(), self.on_host() ? ">" : " on a GPU>");
      });
}

}  // namespace backplane::python
