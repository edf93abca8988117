#include "session/session.hpp"

#include <backplane/host/boundary.hpp>

#include "onnx/fields.hpp"
#include "onnx/schema.hpp"
#include "passes/block_weights.hpp"
#include "passes/fold_weights.hpp"

namespace backplane::nn {
namespace {

/// Keeps what the file says about itself, without its nodes and functions, which may hold weights.
void keep_description(const Network& network, Network& kept) {
  for (const proto::RawField& field : proto::fields_of(network.model_fields)) {
    if (field.tag != proto::model::functions) kept.model_fields += field.whole;
  }
  for (const std::uint32_t tag : {proto::graph::name, proto::graph::doc_string}) {
    proto::append(kept.graph_fields, tag, proto::find_bytes(network.graph_fields, tag));
  }
}

}  // namespace

SessionObject::SessionObject(Device device, const Network& network,
                             const bp_session_options& options) {
  core::known_precision(options.precision);
  Network folded = fold_weights(network);
  pack_block_weights(folded);
  keep_description(network, folded);
  std::vector<Tensor> weights;
  for (Weight& weight : folded.weights) {
    weights.push_back(weight.tensor);
    // Indices stay, so that they are checked once and not on every run.
    const bool is_index = weight.tensor.element() == BP_I64 || weight.tensor.element() == BP_I32;
    if (weight.tensor.count() > (is_index ? host_element_limit : small_count)) {
      weight.tensor = weight.tensor.without_data();
    }
  }
  if ((options.flags & BP_SESSION_RECOVER) != 0) kept_weights_ = weights;
  network_ = std::make_shared<const Network>(std::move(folded));
  deployment_ =
      std::make_shared<Deployment>(network_, std::move(weights), std::move(device), options);
}

std::shared_ptr<Deployment> SessionObject::deployment() {
  const std::lock_guard lock(mutex_);
  if (needs_recovery_) {
    idle_.clear();
    Device fresh(
        detail::get<bp_device>(bp_device_reopen, deployment_->devices.primary().device.handle()));
    deployment_ = std::make_shared<Deployment>(network_, kept_weights_, std::move(fresh),
                                               deployment_->options);
    needs_recovery_ = false;
  }
  return deployment_;
}

/// Has a runner for as long as it lives.
class SessionObject::RunnerLease {
 public:
  RunnerLease(SessionObject& session, const std::shared_ptr<Deployment>& deployment)
      : session_(session) {
    const std::lock_guard lock(session.mutex_);
    Runners& idle = session.idle_;
    if (idle.empty() || deployment != session.deployment_) idle.emplace_front(deployment);
    runner_ = idle.begin();
    session.busy_.splice(session.busy_.begin(), idle, runner_);
    runner_->context().begin_run();
  }
  RunnerLease(const RunnerLease&) = delete;
  RunnerLease& operator=(const RunnerLease&) = delete;
  ~RunnerLease() {
    const std::lock_guard lock(session_.mutex_);
    if (&runner_->context().deployment() == session_.deployment_.get()) {
      session_.idle_.splice(session_.idle_.begin(), session_.busy_, runner_);
    } else {
      session_.busy_.erase(runner_);
    }
  }

  Runner& runner() const { return *runner_; }

 private:
  SessionObject& session_;
  Runners::iterator runner_;
};

std::vector<Output> SessionObject::run(const Request& request, const bp_run_options& options) {
  const std::shared_ptr<Deployment> current = deployment();
  try {
    return RunnerLease(*this, current).runner().run(request, options);
  } catch (const Error& error) {
    if (error.status() == BP_DEVICE_LOST && (current->options.flags & BP_SESSION_RECOVER) != 0) {
      const std::lock_guard lock(mutex_);
      if (current == deployment_) needs_recovery_ = true;
    }
    request.blame_axes(error);
    throw;
  }
}

void SessionObject::plan(const Request& request) try {
  RunnerLease(*this, deployment()).runner().plan(Frame(request));
} catch (const Error& error) {
  request.blame_axes(error);
  throw;
}

void SessionObject::preload() {
  const std::shared_ptr<Deployment> current = deployment();
  // Other devices choose kernels for each shape, and an application's operators would be called.
  if (!current->devices.primary().has_host_memory() || !network_->custom.empty()) return;
  constexpr std::int64_t likely_extent = 64;
  std::vector<bp_argument> arguments;
  for (const Port& port : network_->inputs) {
    if (!port.shape || port.is_sequence) return;
    TensorType type{port.element, *port.shape};
    for (std::size_t axis = 0; axis < type.rank(); ++axis) {
      if (type.shape[axis] < 0) type.shape[axis] = axis == 0 ? 1 : likely_extent;
    }
    arguments.emplace_back().type = type.to_c();
  }
  try {
    plan(Request(*network_, arguments, {}));
  } catch (const Error& error) {
    // A run with real inputs reports it, if it is no fault of the made-up ones.
    if (error.status() == BP_DEVICE_LOST) throw;
  }
}

void SessionObject::cancel() {
  const std::lock_guard lock(mutex_);
  ++deployment_->cancels;
  for (Runner& runner : busy_) runner.context().cancel();
}

void SessionObject::trim() {
  const std::shared_ptr<Deployment> current = deployment();
  Runners dropped;
  {
    const std::lock_guard lock(mutex_);
    dropped.swap(idle_);
  }
  std::exception_ptr unreported;
  for (; !dropped.empty(); dropped.pop_back()) {
    try {
      dropped.back().context().reports().finish(dropped.back().context().queue());
    } catch (const Error&) {
      unreported = std::current_exception();
    }
  }
  current->devices.trim();
  if (unreported) std::rethrow_exception(unreported);
}

}  // namespace backplane::nn
