#include <backplane/abi/path.hpp>
#include <backplane/nn.hpp>
#include <cmath>

#include "bench/workload.hpp"

namespace backplane::cli {
namespace {

/// The relative L2 error past which a model's output is wrong. Deep networks on made-up inputs
/// come to about a tenth of these.
double tolerance(bp_precision precision, bp_element element) {
  if (precision == BP_PRECISION_BF16 || element == BP_BF16) return 0.2;
  return precision == BP_PRECISION_F32 && element != BP_F16 ? 1e-3 : 0.05;
}

/// For other types than floats, the share of the elements that differ.
double relative_error(const HostTensor& expected, const HostTensor& found) {
  const bool counts = !is_float(expected.type.element);
  double error = 0, size = 0;
  for (std::int64_t i = 0; i < expected.type.count(); ++i) {
    const double a = expected.at(i), b = found.at(i);
    if (std::isfinite(a)) size += counts ? 1 : a * a;
    if (a != b && !(std::isnan(a) && std::isnan(b))) error += counts ? 1 : (a - b) * (a - b);
  }
  if (error == 0) return 0;
  return counts ? error / size : std::sqrt(error / size);
}

class ModelWorkload final : public Workload {
 public:
  ModelWorkload(const Runtime& runtime, std::string path, std::vector<HostTensor> inputs,
                bp_precision precision)
      : runtime_(runtime),
        path_(std::move(path)),
        inputs_(std::move(inputs)),
        precision_(precision) {}

  std::string name() const override { return to_utf8(to_path(path_).stem()); }

  void set_up() override {
    if (!judge_.empty()) return;
    for (const bp_device_info& info : runtime_.devices("cpu_generic")) {
      const Device device = runtime_.open(info.id);
      const Prepared prepared = prepare(device, BP_PRECISION_F32);
      prepared();
      expected_ = prepared.results();
      judge_ = info.id;
    }
  }

  Prepared prepare(const Device& device) override { return prepare(device, precision_); }

  std::string verify(const Device& device, const std::vector<HostTensor>& results) override {
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      const double error = relative_error(expected_[i], results[i]);
      const double allowed = tolerance(precision_, results[i].type.element);
      if (!(error <= allowed)) {
        fail(BP_FAILED, "wrong results: output ", i, " differs from that of ", judge_, " by ",
             error, " of its size, where ", allowed, " is allowed");
      }
    }
    return device.id() == judge_ ? "" : judge_;
  }

 private:
  Prepared prepare(const Device& device, bp_precision precision) const {
    Prepared prepared(device);
    std::vector<Argument> arguments;
    for (const HostTensor& input : inputs_) {
      arguments.emplace_back(input.type, input.bytes.data(), input.bytes.size());
      prepared.add_input(input.bytes.data(), input.bytes.size());
    }
    const Session session(device, path_, {.precision = precision});
    const auto call = std::make_shared<Call>(session.prepare(prepared.queue(), arguments));
    for (const TensorType& type : call->output_types()) prepared.add_output(type);
    prepared.run = [call](Bindings inputs, Bindings outputs) { return call->run(inputs, outputs); };
    const std::string id = device.id();
    for (const Step& step : call->explain()) {
      prepared.flops += static_cast<double>(step.flops);
      if (step.device != id) ++prepared.fallbacks;
    }
    return prepared;
  }

  const Runtime& runtime_;
  std::string path_;
  std::vector<HostTensor> inputs_;
  bp_precision precision_;
  std::string judge_;
  std::vector<HostTensor> expected_;
};

}  // namespace

std::unique_ptr<Workload> model_workload(const Runtime& runtime, const std::string& path,
                                         std::vector<HostTensor> inputs, bp_precision precision) {
  return std::make_unique<ModelWorkload>(runtime, path, std::move(inputs), precision);
}

}  // namespace backplane::cli
