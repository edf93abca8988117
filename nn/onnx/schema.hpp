// The field numbers of onnx.proto that Backplane uses, and a way to go through a message's fields.
#pragma once

#include <backplane/abi/error.hpp>
#include <protozero/pbf_reader.hpp>
#include <string_view>
#include <vector>

namespace backplane::nn::proto {

// clang-format off
namespace model { enum { ir_version = 1, producer_name = 2, producer_version = 3, domain = 4, model_version = 5, doc_string = 6, graph = 7, opset_import = 8, metadata_props = 14, functions = 25 }; }
namespace opset { enum { domain = 1, version = 2 }; }
namespace graph { enum { node = 1, name = 2, initializer = 5, doc_string = 10, input = 11, output = 12, value_info = 13, sparse_initializer = 15, metadata_props = 16 }; }
namespace node { enum { input = 1, output = 2, name = 3, op_type = 4, attribute = 5, domain = 7, overload = 8, metadata_props = 9 }; }
namespace attribute { enum { name = 1, f = 2, i = 3, s = 4, t = 5, g = 6, floats = 7, ints = 8, strings = 9, type = 20, ref_attr_name = 21 }; }
namespace attribute_type { enum { real = 1, integer = 2, text = 3, tensor = 4, reals = 6, integers = 7 }; }
namespace function { enum { name = 1, input = 4, output = 5, node = 7, opset_import = 9, domain = 10, attribute_proto = 11, overload = 13 }; }
namespace value_info { enum { name = 1, type = 2, metadata_props = 4 }; }
namespace type { enum { tensor_type = 1, sequence_type = 4, map_type = 5, sparse_tensor_type = 8, optional_type = 9 }; }
namespace tensor_type { enum { elem_type = 1, shape = 2 }; }
namespace container { enum { elem_type = 1 }; }
namespace shape { enum { dim = 1 }; }
namespace dimension { enum { dim_value = 1, dim_param = 2 }; }
namespace tensor { enum { dims = 1, data_type = 2, float_data = 4, int32_data = 5, int64_data = 7, name = 8, raw_data = 9, double_data = 10, uint64_data = 11, external_data = 13, data_location = 14 }; }
namespace sparse_tensor { enum { values = 1 }; }
namespace entry { enum { key = 1, value = 2 }; }
// clang-format on

/// One field of a message. Asking for a kind of value that it does not hold gives BP_BAD_FILE.
class Field {
 public:
  explicit Field(protozero::pbf_reader& reader) : reader_(reader), number_(reader.tag()) {}

  std::uint32_t number() const { return number_; }

  std::string_view bytes() {
    const protozero::data_view view = take(Wire::length_delimited).get_view();
    return {view.data(), view.size()};
  }
  std::int64_t integer() { return take(Wire::varint).get_int64(); }
  float real() { return take(Wire::fixed32).get_float(); }

  /// These visit the numbers of a repeated field, which a writer may pack or not.
  template <class Visit>
  void integers(Visit&& visit) {
    if (!is_packed()) return visit(integer());
    for (const std::int64_t value : take(Wire::length_delimited).get_packed_int64()) visit(value);
  }
  template <class Visit>
  void floats(Visit&& visit) {
    if (!is_packed()) return visit(real());
    for (const float value : take(Wire::length_delimited).get_packed_float()) visit(value);
  }
  template <class Visit>
  void doubles(Visit&& visit) {
    if (!is_packed()) return visit(take(Wire::fixed64).get_double());
    for (const double value : take(Wire::length_delimited).get_packed_double()) visit(value);
  }

  void skip_unless_taken() {
    if (!taken_) reader_.skip();
  }

 private:
  using Wire = protozero::pbf_wire_type;

  bool is_packed() const { return reader_.wire_type() == Wire::length_delimited; }
  protozero::pbf_reader& take(Wire wire) {
    if (reader_.wire_type() != wire) {
      fail(BP_BAD_FILE, "it is damaged or not ONNX: field ", number_, " has the wrong encoding");
    }
    taken_ = true;
    return reader_;
  }

  protozero::pbf_reader& reader_;
  std::uint32_t number_;
  bool taken_ = false;
};

template <class Visit>
void for_each_field(std::string_view message, Visit&& visit) {
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      Field field(reader);
      visit(field);
      field.skip_unless_taken();
    }
  } catch (const protozero::exception& error) {
    fail(BP_BAD_FILE, "it is damaged or not ONNX: protobuf decoding gave an ", error.what());
  }
}

/// The last text or message with that field number; empty if there is none.
inline std::string_view find_bytes(std::string_view message, std::uint32_t number) {
  std::string_view found;
  for_each_field(message, [&](Field& field) {
    if (field.number() == number) found = field.bytes();
  });
  return found;
}

/// All the texts or messages with that field number.
inline std::vector<std::string_view> all_bytes(std::string_view message, std::uint32_t number) {
  std::vector<std::string_view> found;
  for_each_field(message, [&](Field& field) {
    if (field.number() == number) found.push_back(field.bytes());
  });
  return found;
}

/// The last integer with that field number; 0 if there is none.
inline std::int64_t find_integer(std::string_view message, std::uint32_t number) {
  std::int64_t found = 0;
  for_each_field(message, [&](Field& field) {
    if (field.number() == number) found = field.integer();
  });
  return found;
}

}  // namespace backplane::nn::proto
