// The C API of <backplane/train.h>.
#include <backplane/train.h>

#include "api/objects.hpp"
#include "onnx/reader.hpp"
#include "platform/atomic_file.hpp"
#include "train/cut.hpp"
#include "train/gradient.hpp"
#include "train/head.hpp"
#include "train/imported.hpp"
#include "train/traced.hpp"
#include "train/trainer.hpp"

template <>
inline constexpr std::size_t backplane::core::first_size<bp_trainer_options> =
    offsetof(bp_trainer_options, trained);
template <>
inline constexpr std::size_t backplane::core::first_size<bp_trainer_info> =
    offsetof(bp_trainer_info, loss_scale);

namespace backplane::train {
namespace {

using nn::Entered;
using nn::guarded;
using nn::required;
using nn::required_array;
using nn::required_text;

struct TrainerObject {
  static constexpr const char* kind_name = "trainer";

  TrainerObject(Device device, std::unique_ptr<Definition> network,
                const bp_trainer_options& options)
      : trainer(std::move(device), std::move(network), options) {}

  Trainer trainer;
  /// Recursive, so that a network which calls its own trainer gets an error and not a deadlock.
  std::recursive_mutex mutex;
  bool is_busy = false;
};

/// Holds a trainer for one call.
class TrainerLock {
 public:
  explicit TrainerLock(bp_trainer handle) : object_(handle), lock_(object_->mutex) {
    if (object_->is_busy) fail(BP_IN_USE, "a network cannot call the trainer that is tracing it");
    object_->is_busy = true;
  }
  ~TrainerLock() { object_->is_busy = false; }

  Trainer* operator->() const { return &object_->trainer; }

 private:
  Entered<TrainerObject> object_;
  std::lock_guard<std::recursive_mutex> lock_;
};

NamePatterns patterns_of(const char* const* first, std::uint32_t count, const char* option) {
  std::vector<std::string> patterns;
  for (const char* pattern : required_array(first, count, option)) {
    patterns.emplace_back(required_text(pattern, option));
  }
  return NamePatterns(std::move(patterns));
}

WeightChoices choices_of(const bp_trainer_options& options) {
  return {patterns_of(options.frozen, options.frozen_count, "frozen"),
          patterns_of(options.trained, options.trained_count, "trained")};
}

bp_trainer create(bp_device device, std::unique_ptr<Definition> network,
                  const bp_trainer_options& options) {
  return nn::publish(device, std::make_unique<TrainerObject>(nn::duplicate<Device>(device),
                                                             std::move(network), options));
}

template <class Body>
bp_status add_to_trace(bp_trace handle, std::uint32_t* tensor, Body body) {
  return guarded([&] {
    required(tensor, "tensor") = BP_NONE;
    const Entered<TraceObject> object(handle);
    const std::lock_guard lock(object->shared->mutex);
    if (object->shared->trace == nullptr) fail(BP_INVALID_HANDLE, "the trace has ended");
    *tensor = body(*object->shared->trace).id();
  });
}

bp_status read_part(Trainer::Part part, bp_trainer trainer, const char* name, float* values,
                    std::uint64_t count) {
  return guarded(
      [&] { TrainerLock(trainer)->read(part, name, required_array(values, count, "values")); });
}

bp_status write_part(Trainer::Part part, bp_trainer trainer, const char* name, const float* values,
                     std::uint64_t count) {
  return guarded(
      [&] { TrainerLock(trainer)->write(part, name, required_array(values, count, "values")); });
}

std::string path_of(const char* path) { return std::string(required_text(path, "path")); }

}  // namespace
}  // namespace backplane::train

using namespace backplane;
using namespace backplane::train;

bp_status bp_trace_weight(bp_trace trace, const char* name, const int64_t* shape, uint32_t rank,
                          bp_initializer initializer, double scale, uint32_t* tensor) {
  return add_to_trace(trace, tensor, [&](Trace& open) {
    return open.weight(std::string(required_text(name, "name")),
                       required_array(shape, rank, "shape"), {initializer, scale});
  });
}

bp_status bp_trace_dropout(bp_trace trace, uint32_t x, double ratio, uint32_t* tensor) {
  return add_to_trace(trace, tensor,
                      [&](Trace& open) { return open.dropout(open.value(x), ratio); });
}

bp_status bp_trace_batch_norm(bp_trace trace, const char* name, uint32_t x, double momentum,
                              double epsilon, uint32_t* tensor) {
  return add_to_trace(trace, tensor, [&](Trace& open) {
    return open.batch_norm(std::string(required_text(name, "name")), open.value(x), momentum,
                           epsilon);
  });
}

bp_status bp_model_cut(bp_model model, const char* tensor, bp_model* result) {
  return nn::guarded_create(result, [&] {
    return nn::publish_model(
        cut(Entered<nn::ModelObject>(model)->network, tensor != nullptr ? tensor : ""));
  });
}

bp_status bp_model_replace_head(bp_model model, const char* tensor, const bp_network* head,
                                uint64_t seed, bp_model* result) {
  return nn::guarded_create(result, [&] {
    return nn::publish_model(replace_head(Entered<nn::ModelObject>(model)->network,
                                          tensor != nullptr ? tensor : "",
                                          nn::read_sized(&required(head, "head")), seed));
  });
}

bp_status bp_builder_add_gradients(bp_builder graph, uint32_t result, const uint32_t* sources,
                                   uint32_t source_count, uint32_t* gradients) {
  return guarded([&] {
    const Span<std::uint32_t> results = required_array(gradients, source_count, "gradients");
    std::vector<Value> values;
    for (const std::uint32_t id : required_array(sources, source_count, "sources")) {
      values.emplace_back(graph, id);
    }
    values = add_gradients(Value(graph, result), values);
    for (std::size_t i = 0; i < values.size(); ++i) results[i] = values[i].id();
  });
}

bp_status bp_trainer_create(bp_device device, const bp_network* network,
                            const bp_trainer_options* options, bp_trainer* trainer) {
  return nn::guarded_create(trainer, [&] {
    const bp_trainer_options chosen = nn::read_sized(options, BP_TRAINER_EXACT);
    auto traced = std::make_unique<TracedNetwork>(nn::read_sized(&required(network, "network")),
                                                  choices_of(chosen));
    const auto owns_user = traced->owns_user();
    const bp_trainer handle = create(device, std::move(traced), chosen);
    owns_user->store(true);
    return handle;
  });
}

bp_status bp_trainer_create_from_model(bp_device device, bp_model model,
                                       const bp_trainer_options* options, bp_trainer* trainer) {
  return nn::guarded_create(trainer, [&] {
    const bp_trainer_options chosen = nn::read_sized(options, BP_TRAINER_EXACT);
    const char* output = chosen.output_name != nullptr ? chosen.output_name : "";
    const Entered<nn::ModelObject> entered(model);
    return create(device, import_network(entered->network, output, choices_of(chosen)), chosen);
  });
}

bp_status bp_trainer_step(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                          double* loss) {
  return guarded([&] {
    const Span<const bp_argument> arguments = required_array(batch, count, "batch");
    if (loss == nullptr) return TrainerLock(trainer)->enqueue_step(arguments);
    *loss = TrainerLock(trainer)->step(arguments);
  });
}

bp_status bp_trainer_profile(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                             bp_profile_callback report, void* user) {
  return guarded([&] {
    const auto& callback = required(report, "report");
    const std::vector<ProfileSpan> spans =
        TrainerLock(trainer)->profile(required_array(batch, count, "batch"));
    for (const ProfileSpan& span : spans) {
      const bp_profile_span plain{sizeof plain, span.node, span.start_ns, span.duration_ns,
                                  span.label.c_str()};
      callback(user, &plain);
    }
  });
}

bp_status bp_trainer_backward(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                              double* loss) {
  return guarded([&] {
    const double found = TrainerLock(trainer)->backward(required_array(batch, count, "batch"));
    if (loss != nullptr) *loss = found;
  });
}

bp_status bp_trainer_update(bp_trainer trainer) {
  return guarded([&] { TrainerLock(trainer)->update(); });
}

bp_status bp_trainer_evaluate(bp_trainer trainer, const bp_argument* batch, uint32_t count,
                              double* loss, double* accuracy) {
  return guarded([&] {
    const Metrics metrics = TrainerLock(trainer)->evaluate(required_array(batch, count, "batch"));
    if (loss != nullptr) *loss = metrics.loss;
    if (accuracy != nullptr) *accuracy = metrics.accuracy;
  });
}

bp_status bp_trainer_wait(bp_trainer trainer) {
  return guarded([&] { TrainerLock(trainer)->wait(); });
}

bp_status bp_trainer_set_rate(bp_trainer trainer, double rate) {
  return guarded([&] { TrainerLock(trainer)->set_rate(rate); });
}

bp_status bp_trainer_get_device(bp_trainer trainer, bp_device* device) {
  return nn::guarded_create(device, [&] {
    return detail::get<bp_device>(bp_duplicate, TrainerLock(trainer)->device().handle());
  });
}

bp_status bp_trainer_get_info(bp_trainer trainer, bp_trainer_info* info) {
  return guarded([&] {
    const TrainerLock locked(trainer);
    core::write_sized(
        bp_trainer_info{0, detail::count_of(locked->weights()), locked->trainable_elements(),
                        locked->progress().steps, locked->progress().rate, locked->loss_scale()},
        info);
  });
}

bp_status bp_trainer_get_weight_info(bp_trainer trainer, uint32_t index, bp_weight_info* info) {
  return guarded([&] {
    const TrainerLock locked(trainer);
    if (index >= locked->weights().size()) {
      fail(BP_INVALID_ARGUMENT, "there is no weight ", index, " among ", locked->weights().size());
    }
    const train::Weight& weight = locked->weights()[index];
    core::write_sized(
        bp_weight_info{0, weight.trainable(), weight.name.c_str(), weight.type().to_c()}, info);
  });
}

bp_status bp_trainer_read_weight(bp_trainer trainer, const char* name, float* values,
                                 uint64_t count) {
  return read_part(Trainer::Part::weight, trainer, name, values, count);
}

bp_status bp_trainer_write_weight(bp_trainer trainer, const char* name, const float* values,
                                  uint64_t count) {
  return write_part(Trainer::Part::weight, trainer, name, values, count);
}

bp_status bp_trainer_read_gradient(bp_trainer trainer, const char* name, float* values,
                                   uint64_t count) {
  return read_part(Trainer::Part::gradient, trainer, name, values, count);
}

bp_status bp_trainer_write_gradient(bp_trainer trainer, const char* name, const float* values,
                                    uint64_t count) {
  return write_part(Trainer::Part::gradient, trainer, name, values, count);
}

bp_status bp_trainer_get_gradient_buffer(bp_trainer trainer, bp_buffer* buffer) {
  return nn::guarded_create(buffer, [&] {
    return detail::get<bp_buffer>(bp_duplicate, TrainerLock(trainer)->share_gradients().handle());
  });
}

bp_status bp_trainer_scale_gradients(bp_trainer trainer, double factor) {
  return guarded([&] { TrainerLock(trainer)->scale_gradients(factor); });
}

bp_status bp_trainer_save(bp_trainer trainer, const char* path, const char* note) {
  return guarded([&] { TrainerLock(trainer)->save(path_of(path), note != nullptr ? note : ""); });
}

bp_status bp_trainer_load(bp_trainer trainer, const char* path) {
  return guarded([&] { TrainerLock(trainer)->load(path_of(path)); });
}

bp_status bp_checkpoint_get_note(const char* path, char* text, size_t capacity, size_t* length) {
  return guarded(
      [&] { core::write_text(read_checkpoint(path_of(path)).note, text, capacity, length); });
}

bp_status bp_trainer_export(bp_trainer trainer, const char* path) {
  return guarded([&] { core::write_atomically(path_of(path), {TrainerLock(trainer)->to_onnx()}); });
}

bp_status bp_trainer_get_model(bp_trainer trainer, bp_model* model) {
  return nn::guarded_create(model, [&] {
    const TrainerLock locked(trainer);
    return nn::publish_model(nn::parse_network(locked->to_onnx(), locked->custom_operators()));
  });
}
