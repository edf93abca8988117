#include <backplane/nn/custom.h>
#include <backplane/nn/model.h>

#include "api/results.hpp"
#include "ir/text.hpp"
#include "onnx/custom.hpp"
#include "onnx/metadata.hpp"
#include "onnx/reader.hpp"
#include "onnx/survey.hpp"
#include "onnx/tensor_proto.hpp"
#include "onnx/writer.hpp"
#include "platform/atomic_file.hpp"
#include "session/session.hpp"

template <>
inline constexpr std::size_t backplane::core::first_size<bp_port> = offsetof(bp_port, flags);

using namespace backplane;
using namespace backplane::nn;

namespace {

std::string_view bytes_of(const void* data, std::uint64_t bytes) {
  return {required_array(static_cast<const char*>(data), bytes, "data").data(), bytes};
}

/// It owns them all before it judges any, so that each is released whatever happens.
CustomOperators adopt(const bp_custom_operator* const* operators, std::uint32_t count) {
  std::vector<std::shared_ptr<const bp_custom_operator>> owned;
  for (const bp_custom_operator* given : required_array(operators, count, "operators")) {
    if (given == nullptr || given->size < sizeof *given) continue;
    owned.emplace_back(new bp_custom_operator(*given), [](const bp_custom_operator* copy) {
      if (copy->release != nullptr) copy->release(copy->user);
      delete copy;
    });
  }
  CustomOperators by_type;
  for (std::uint32_t i = 0; i < count; ++i) {
    const bp_custom_operator given = read_sized(&required(operators[i], "an operator"));
    const std::string type = custom_type(required_text(given.domain, "an operator's domain"),
                                         required_text(given.name, "an operator's name"));
    const bool is_built = given.build != nullptr;
    if (is_built == (given.shape != nullptr) || is_built == (given.compute != nullptr)) {
      fail(BP_INVALID_ARGUMENT, "the operator ", quote(type),
           " needs `build`, or else both `shape` and `compute`");
    }
    if (!by_type.emplace(type, owned[i]).second) {
      fail(BP_INVALID_ARGUMENT, "the operator ", quote(type), " is given twice");
    }
  }
  return by_type;
}

template <class Read>
bp_status create_model(const bp_custom_operator* const* operators, std::uint32_t count,
                       bp_model* model, Read read) {
  return guarded([&] {
    if (model != nullptr) *model = 0;
    const CustomOperators custom = adopt(operators, count);
    bp_model& made = required(model, "model");
    made = publish_model(read(custom));
  });
}

bp_port to_c(const Port& port) {
  bp_port plain{port.name.c_str(), port.element, -1, {}, {}, 0, 0};
  if (port.is_sequence) plain.flags |= BP_PORT_SEQUENCE;
  if (port.is_optional) plain.flags |= BP_PORT_OPTIONAL;
  std::ranges::fill(plain.symbols, "");
  if (!port.shape) return plain;
  plain.rank = static_cast<std::int32_t>(port.shape->size());
  std::ranges::copy(*port.shape, plain.shape);
  std::ranges::transform(port.symbols, plain.symbols,
                         [](const std::string& text) { return text.c_str(); });
  return plain;
}

bool is_session(bp_handle handle) {
  const std::string earlier_error = bp_last_error();
  void* object = nullptr;
  const bp_status status = bp_object_enter(handle, &kind_of<SessionObject>, &object);
  if (status == BP_INVALID_HANDLE) {
    // Finding a model here is no failure, and must leave the thread's last one as it was.
    bp_set_last_error(earlier_error.c_str());
    return false;
  }
  check(status);
  bp_object_leave(handle);
  return true;
}

/// Takes a model or a session.
template <class Use>
auto with_network(bp_handle handle, Use use) {
  return is_session(handle) ? use(Entered<SessionObject>(handle)->network())
                            : use(Entered<ModelObject>(handle)->network);
}

const Port& port_of(const Port& port) { return port; }
const Port& port_of(const DefaultInput& input) { return input.port; }

template <class Item>
bp_status list_ports(bp_model model, std::vector<Item> Network::*list, bp_port* ports,
                     std::uint32_t stride, std::uint32_t capacity, std::uint32_t* count) {
  return guarded([&] {
    required(count, "count") = 0;
    required_array(ports, capacity, "ports");
    with_network(model, [&](const Network& network) {
      *count = detail::count_of(network.*list);
      for (std::size_t i = 0; i < std::min(capacity, *count); ++i) {
        core::write_item(to_c(port_of((network.*list)[i])), ports, i, stride);
      }
    });
  });
}

}  // namespace

bp_status bp_model_load(const char* path, bp_model* model) {
  return bp_model_load_with(path, nullptr, 0, model);
}

bp_status bp_model_parse(const void* data, uint64_t bytes, bp_model* model) {
  return bp_model_parse_with(data, bytes, nullptr, 0, model);
}

bp_status bp_model_load_with(const char* path, const bp_custom_operator* const* operators,
                             uint32_t operator_count, bp_model* model) {
  return create_model(operators, operator_count, model, [&](const CustomOperators& custom) {
    return load_network(std::string(required_text(path, "path")), custom);
  });
}

bp_status bp_model_parse_with(const void* data, uint64_t bytes,
                              const bp_custom_operator* const* operators, uint32_t operator_count,
                              bp_model* model) {
  return create_model(operators, operator_count, model, [&](const CustomOperators& custom) {
    return parse_network(bytes_of(data, bytes), custom);
  });
}

bp_status bp_custom_add_constant(bp_builder builder, const bp_tensor_type* type, const void* data,
                                 uint32_t* tensor) {
  return guarded([&] {
    required(tensor, "tensor") = BP_NONE;
    const TensorType given = checked_type(required(type, "type"));
    *tensor =
        add_custom_constant(builder, Tensor(given, bytes_of(data, given.bytes()).data())).id();
  });
}

bp_status bp_model_list_inputs(bp_model model, bp_port* ports, uint32_t stride, uint32_t capacity,
                               uint32_t* count) {
  return list_ports(model, &Network::inputs, ports, stride, capacity, count);
}

bp_status bp_model_list_defaults(bp_model model, bp_port* ports, uint32_t stride, uint32_t capacity,
                                 uint32_t* count) {
  return list_ports(model, &Network::defaults, ports, stride, capacity, count);
}

bp_status bp_model_list_outputs(bp_model model, bp_port* ports, uint32_t stride, uint32_t capacity,
                                uint32_t* count) {
  return list_ports(model, &Network::outputs, ports, stride, capacity, count);
}

bp_status bp_model_list_metadata(bp_model model, bp_metadata_callback report, void* user) {
  return guarded([&] {
    const auto& callback = required(report, "report");
    const auto entries = with_network(
        model, [](const Network& network) { return metadata_of(network.model_fields); });
    for (const auto& [key, value] : entries)
      callback(user, key.c_str(), value.c_str(), value.size());
  });
}

bp_status bp_model_get_property(bp_model model, bp_model_property property, char* text,
                                size_t capacity, size_t* length) {
  return guarded([&] {
    with_network(model, [&](const Network& network) {
      core::write_text(property_of(network.model_fields, network.graph_fields, property), text,
                       capacity, length);
    });
  });
}

bp_status bp_model_with_metadata(bp_model model, const char* key, const char* value,
                                 bp_model* result) {
  return guarded_create(result, [&] {
    Network network = Entered<ModelObject>(model)->network;
    network.model_fields = with_metadata(network.model_fields, required_text(key, "key"),
                                         required_text(value, "value"));
    return publish_model(std::move(network));
  });
}

bp_status bp_model_save(bp_model model, const char* path) {
  return guarded([&] {
    core::write_atomically(std::string(required_text(path, "path")),
                           {write_network(Entered<ModelObject>(model)->network)});
  });
}

bp_status bp_onnx_inspect(const char* path, char* text, size_t capacity, size_t* length) {
  return guarded([&] {
    core::write_text(survey(std::string(required_text(path, "path"))), text, capacity, length);
  });
}

bp_status bp_parse_onnx_tensor(const void* data, uint64_t bytes, bp_result* tensor) {
  return guarded([&] {
    required(tensor, "tensor") = {};
    const Tensor parsed = parse_tensor(bytes_of(data, bytes));
    *tensor = {parsed.type().to_c(), publish_tensor(parsed).detach(), parsed.data()};
  });
}

bp_status bp_result_list_items(bp_handle sequence, bp_result* items, uint32_t capacity,
                               uint32_t* count) {
  return guarded([&] {
    required(count, "count") = 0;
    std::ranges::fill(required_array(items, capacity, "items"), bp_result{});
    const Entered<SequenceObject> entered(sequence);
    std::vector<Result> copies;
    for (const Result& item : entered->items) {
      if (copies.size() == capacity) break;
      copies.emplace_back(
          bp_result{item.type().to_c(), duplicate<Handle>(item.handle()).detach(), item.data()});
    }
    for (std::size_t i = 0; i < copies.size(); ++i) items[i] = detach(copies[i]);
    *count = detail::count_of(entered->items);
  });
}
