// Edits a protobuf message field by field, keeping the bytes of those that Backplane does not know.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace backplane::nn::proto {

/// One field of a message: its payload if it has a length, and all its bytes.
struct RawField {
  std::uint32_t tag;
  std::string_view payload;
  std::string_view whole;
};

/// Of a message that has been read before, and so is whole.
inline std::vector<RawField> fields_of(std::string_view message) {
  std::vector<RawField> fields;
  protozero::pbf_reader reader(message.data(), message.size());
  for (std::size_t start = 0; reader.next();) {
    RawField& field = fields.emplace_back(RawField{reader.tag(), {}, {}});
    if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.payload = {view.data(), view.size()};
    } else {
      reader.skip();
    }
    const std::size_t end = message.size() - reader.length();
    field.whole = message.substr(start, end - start);
    start = end;
  }
  return fields;
}

inline void append(std::string& message, std::uint32_t tag, std::string_view payload) {
  protozero::pbf_writer(message).add_bytes(tag, payload.data(), payload.size());
}

}  // namespace backplane::nn::proto
