#include <nanobind/stl/pair.h>

#include <backplane/train/trainer.hpp>

#include "arrays.hpp"
#include "bindings.hpp"
#include "layers.hpp"

namespace backplane::python {
namespace {

using Floats = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

class PythonTrainer : public Trainer {
 public:
  template <class... Definition>
  explicit PythonTrainer(const Device& device, const Definition&... definition)
      : Trainer(device, definition...),
        device_(detail::get<bp_device>(bp_duplicate, device.handle())),
        stream_(stream_order_of(device)) {}

  /// `member` must wait for the device, since the batch is only borrowed.
  template <auto member>
  auto on_batch(const nb::list& pairs) const {
    const Feed feed(pairs);
    const ReleasedGil released;
    std::vector<Buffer> borrowed;
    const Trainer& trainer = *this;
    return (trainer.*member)(feed.arguments(device_, stream_.get(), borrowed));
  }

  Tensor share_gradients() const {
    Buffer buffer = gradient_buffer();
    const TensorType type{BP_F32, {static_cast<std::int64_t>(buffer.size() / sizeof(float))}};
    const Device own = device();
    if (stream_ && own.id() == device_.id()) {
      return {Result({type.to_c(), buffer.detach(), nullptr}), static_cast<int>(own.info().index),
              stream_};
    }
    if (!own.has(BP_FEATURE_HOST_MEMORY)) {
      fail(BP_UNSUPPORTED, own.id(), " cannot share its memory; use gradients and set_gradients");
    }
    Loan loan = buffer.lend();
    void* address = loan.data();
    return Tensor(Result({type.to_c(), loan.detach(), address}));
  }

  /// Waits for the streams on which the host may be changing the gradients.
  void wait_for(const std::vector<StreamId>& streams) const {
    if (stream_) stream_->wait(streams);
  }

 private:
  Device device_;
  std::shared_ptr<const StreamOrder> stream_;
};

/// For a C function that reads or writes one weight or gradient.
template <auto function>
void copy_values(const PythonTrainer& self, const std::string& name, const Floats& values) {
  check(function(self.handle(), name.c_str(), values.data(), values.size()));
}

}  // namespace

void bind_trainer(nb::module_& module) {
  using Self = PythonTrainer;
  nb::class_<TrainerOptions>(module, "TrainerOptions")
      .def("__init__", [](TrainerOptions* self, bp_optimizer kind, double rate, double weight_decay,
                          double momentum, double beta2, double epsilon, bp_loss loss,
                          bp_precision precision, std::uint64_t seed,
                          const std::vector<std::string>& frozen, const std::string& output,
                          const std::vector<std::string>& trained,
                          const std::vector<float>& class_weights, double max_gradient_norm) {
        const Optimizer optimizer{kind, rate, weight_decay, momentum, beta2, epsilon};
        new (self) TrainerOptions{optimizer, loss,          precision,        seed, frozen, output,
                                  trained,   class_weights, max_gradient_norm};
      });
  nb::class_<Self>(module, "Trainer")
      .def(nb::init<const Device&, const Model&, const TrainerOptions&>(), WithoutGil())
      .def("__init__",
           [](Self* self, const Device& device, nb::handle function, const nb::list& examples,
              const TrainerOptions& options) {
             std::vector<TensorType> inputs;
             for (const nb::handle example : examples) inputs.push_back(type_from(example));
             const Network network = network_from(function);
             const ReleasedGil released;
             new (self) Self(device, network, inputs, options);
           })
      .def("step", &Self::on_batch<&Trainer::step>)
      .def("backward", &Self::on_batch<&Trainer::backward>)
      .def("update", &Self::update, WithoutGil())
      .def("wait_for", &Self::wait_for, WithoutGil())
      .def("scale_gradients", &Self::scale_gradients, WithoutGil())
      .def("gradient_buffer",
           [](const Self& self) { return (ReleasedGil(), self.share_gradients()); })
      .def("loss_scale", &Self::loss_scale, WithoutGil())
      .def("evaluate",
           [](const Self& self, const nb::list& pairs) {
             const Evaluation result = self.on_batch<&Trainer::evaluate>(pairs);
             return std::pair(result.loss, result.accuracy);
           })
      .def("device", &Self::device, WithoutGil())
      .def("steps", &Self::steps, WithoutGil())
      .def("rate", &Self::rate, WithoutGil())
      .def("set_rate", &Self::set_rate, WithoutGil())
      .def("weights",
           [](const Self& self) {
             nb::list described;
             for (const WeightInfo& weight : self.weights()) {
               described.append(nb::make_tuple(
                   to_text(weight.name), std::vector(weight.shape.begin(), weight.shape.end()),
                   weight.trainable));
             }
             return described;
           })
      .def("read_weight", copy_values<bp_trainer_read_weight>, WithoutGil())
      .def("write_weight", copy_values<bp_trainer_write_weight>, WithoutGil())
      .def("read_gradient", copy_values<bp_trainer_read_gradient>, WithoutGil())
      .def("write_gradient", copy_values<bp_trainer_write_gradient>, WithoutGil())
      .def("save",
           [](const Self& self, const nb::bytes& path, const std::string& note) {
             const std::string file = to_path(path);
             const ReleasedGil released;
             self.save(file, note);
           })
      .def("load",
           [](const Self& self, const nb::bytes& path) {
             const std::string file = to_path(path);
             const ReleasedGil released;
             self.load(file);
             return checkpoint_note(file);
           })
      .def("export",
           [](const Self& self, const nb::bytes& path) {
             const std::string file = to_path(path);
             const ReleasedGil released;
             self.export_onnx(file);
           })
      .def("model", &Self::model, WithoutGil());
}

}  // namespace backplane::python
