#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "platform/descriptor.hpp"

namespace backplane::core {

/// Fields of any bytes, 1 MiB at most in all.
using Message = std::vector<std::string>;
using Deadline = std::chrono::steady_clock::time_point;

/// One end of a connection between two processes. It never raises SIGPIPE.
class Channel {
 public:
  Channel() = default;
  /// A host's end knows the `peer` process, by its number or on Windows by a handle.
  explicit Channel(Descriptor socket, int peer = -1) : socket_(std::move(socket)), peer_(peer) {}

  /// A host passes a copy of `descriptor` along, unless that is -1. False if the other end is gone.
  bool send(const Message& message, int descriptor = -1) const;

  /// Nothing if the deadline passes, if the other end is gone or sends garbage, or if `alarm`
  /// becomes ready first.
  std::optional<Message> receive(Deadline deadline = Deadline::max(), int alarm = -1);

  /// Whether something has arrived, or the other end is gone.
  bool has_input() const noexcept;

  /// The descriptor that came with the latest message.
  Descriptor take_descriptor() { return std::move(received_); }

  int socket() const { return socket_.get(); }

 private:
  struct Header {
    std::uint32_t magic;
    std::uint32_t body_size;
    std::int32_t descriptor;  ///< Its number in the receiver, where the sender chooses that.
  };

  // The system's part.
  bool write(Header header, const std::string& body, int descriptor) const;
  bool read(void* target, std::size_t count, Deadline deadline, int alarm);

  Descriptor socket_;
  Descriptor received_;
  int peer_ = -1;
};

}  // namespace backplane::core
