#pragma once

#include <backplane/nn/model.h>

#include <backplane/abi/float16.hpp>
#include <backplane/abi/tensor_type.hpp>
#include <backplane/host/handle.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace backplane {

/// An input or output as the model declares it. See bp_port.
struct Port {
  std::string name;
  bp_element element = 0;
  std::optional<Shape> shape;        ///< With -1 for an extent that is not fixed.
  std::vector<std::string> symbols;  ///< One for each axis.
  bool is_sequence = false;
  bool is_optional = false;
};

/// As in "float32[batch, 3, ?, ?]".
inline std::string declared_type(const Port& port) {
  std::string text = concat(element_name(port.element), port.shape ? "[" : "[...");
  for (std::size_t axis = 0; port.shape && axis < port.shape->size(); ++axis) {
    const std::int64_t extent = (*port.shape)[axis];
    const std::string& symbol = port.symbols[axis];
    text += concat(axis > 0 ? ", " : "",
                   extent >= 0 ? concat(extent) : (symbol.empty() ? "?" : symbol));
  }
  return concat(port.is_optional ? "optional " : "", port.is_sequence ? "sequence of " : "", text,
                ']');
}

using Metadata = std::map<std::string, std::string>;

namespace detail {

inline Metadata list_metadata(bp_handle handle) {
  // The library turns an exception from the callback into a status.
  const auto collect = [](void* user, const char* key, const char* value, std::size_t length) {
    (*static_cast<Metadata*>(user))[key].assign(value, length);
  };
  Metadata entries;
  check(bp_model_list_metadata(handle, collect, &entries));
  return entries;
}

template <class Function>
std::vector<Port> list_ports(Function list, bp_handle handle) {
  constexpr std::uint32_t stride = sizeof(bp_port);
  std::vector<bp_port> plain(get<std::uint32_t>(list, handle, nullptr, stride, 0U));
  get<std::uint32_t>(list, handle, plain.data(), stride, count_of(plain));
  std::vector<Port> ports;
  for (const bp_port& port : plain) {
    ports.push_back({port.name,
                     port.element,
                     {},
                     {},
                     (port.flags & BP_PORT_SEQUENCE) != 0,
                     (port.flags & BP_PORT_OPTIONAL) != 0});
    if (port.rank < 0) continue;
    ports.back().shape = Shape(Ints(port.shape, static_cast<std::size_t>(port.rank)));
    ports.back().symbols.assign(port.symbols, port.symbols + port.rank);
  }
  return ports;
}

}  // namespace detail

class Model : public Handle {
 public:
  using Handle::Handle;

  static Model load(const std::string& path) {
    return Model(detail::get<bp_model>(bp_model_load, path.c_str()));
  }
  static Model parse(const void* data, std::uint64_t bytes) {
    return Model(detail::get<bp_model>(bp_model_parse, data, bytes));
  }

  std::vector<Port> inputs() const { return detail::list_ports(bp_model_list_inputs, handle()); }
  /// The inputs that have a default, and may be given by name.
  std::vector<Port> defaults() const {
    return detail::list_ports(bp_model_list_defaults, handle());
  }
  std::vector<Port> outputs() const { return detail::list_ports(bp_model_list_outputs, handle()); }

  Metadata metadata() const { return detail::list_metadata(handle()); }
  std::string property(bp_model_property which) const {
    return detail::get_text(bp_model_get_property, handle(), which);
  }
  Model with_metadata(const std::string& key, const std::string& value) const {
    return Model(
        detail::get<bp_model>(bp_model_with_metadata, handle(), key.c_str(), value.c_str()));
  }

  void save(const std::string& path) const { check(bp_model_save(handle(), path.c_str())); }
};

/// See bp_onnx_inspect.
inline std::string inspect_onnx(const std::string& path) {
  return detail::get_text(bp_onnx_inspect, path.c_str());
}

/// A tensor that the host owns. See bp_result.
class Result : public Handle {
 public:
  Result() = default;
  explicit Result(const bp_result& adopted)
      : Handle(adopted.owner), type_(TensorType::from(adopted.type)), data_(adopted.data) {}

  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  /// Null if the tensor is on a device, where `handle` is its buffer.
  void* data() const { return *this ? data_ : nullptr; }

  bool is_sequence() const { return *this && type_.element == 0; }
  /// Of a sequence.
  std::vector<Result> items() const {
    std::vector<bp_result> plain(
        detail::get<std::uint32_t>(bp_result_list_items, handle(), nullptr, 0U));
    std::vector<Result> all;
    all.reserve(plain.size());
    detail::get<std::uint32_t>(bp_result_list_items, handle(), plain.data(),
                               detail::count_of(plain));
    for (const bp_result& item : plain) all.emplace_back(item);
    return all;
  }

  /// The elements, valid as long as this object.
  template <class T>
  Span<T> values() const& {
    if (data() == nullptr) fail(BP_INVALID_ARGUMENT, "the result is not in host memory");
    if (element_of<std::remove_const_t<T>>() != type_.element) {
      fail(BP_INVALID_ARGUMENT, "the result is ", type_, ", not ",
           element_name(element_of<std::remove_const_t<T>>()));
    }
    return {static_cast<T*>(data_), static_cast<std::size_t>(type_.count())};
  }
  /// Of a temporary, a copy.
  template <class T>
  std::vector<std::remove_const_t<T>> values() const&& {
    const Span<T> elements = values<T>();
    return {elements.begin(), elements.end()};
  }

 private:
  TensorType type_;
  void* data_ = nullptr;
};

inline Result parse_onnx_tensor(const void* data, std::uint64_t bytes) {
  return Result(detail::get<bp_result>(bp_parse_onnx_tensor, data, bytes));
}

}  // namespace backplane
