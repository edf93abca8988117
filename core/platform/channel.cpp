#include "platform/channel.hpp"

#include <cstring>

namespace backplane::core {
namespace {

// A frame is a header, then each field behind its size.
constexpr std::uint32_t magic = 0x314D5042;
constexpr std::uint32_t max_body_size = 1U << 20U;

}  // namespace

bool Channel::send(const Message& message, int descriptor) const {
  std::string body;
  for (const std::string& field : message) {
    const auto size = static_cast<std::uint32_t>(field.size());
    body.append(reinterpret_cast<const char*>(&size), sizeof size).append(field);
  }
  return write({magic, static_cast<std::uint32_t>(body.size()), -1}, body, descriptor);
}

std::optional<Message> Channel::receive(Deadline deadline, int alarm) {
  Header header{};
  if (!read(&header, sizeof header, deadline, alarm)) return std::nullopt;
  if (header.magic != magic || header.body_size > max_body_size) return std::nullopt;
  // A host knows its peer, and never takes a worker's word for a descriptor.
  if (header.descriptor >= 0 && peer_ < 0) received_ = Descriptor(header.descriptor);
  std::string body(header.body_size, '\0');
  if (!read(body.data(), body.size(), deadline, alarm)) return std::nullopt;

  Message message;
  for (std::string_view rest = body; !rest.empty();) {
    std::uint32_t size = 0;
    if (rest.size() < sizeof size) return std::nullopt;
    std::memcpy(&size, rest.data(), sizeof size);
    rest.remove_prefix(sizeof size);
    if (size > rest.size()) return std::nullopt;
    message.emplace_back(rest.substr(0, size));
    rest.remove_prefix(size);
  }
  return message;
}

}  // namespace backplane::core
