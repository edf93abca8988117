#pragma once

#include <chrono>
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
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  static std::pair<Channel, Channel> pair();

  /// Passes a copy of `descriptor` along, unless that is -1. False if the other end is gone.
  bool send(const Message& message, int descriptor = -1) const;

  /// Nothing if the deadline passes, if the other end is gone or sends garbage, or if `alarm`
  /// becomes readable first.
  std::optional<Message> receive(Deadline deadline = Deadline::max(), int alarm = -1);

  /// The descriptor that came with the latest message.
  Descriptor take_descriptor() { return std::move(received_); }

  int socket() const { return socket_.get(); }

 private:
  bool read(void* target, std::size_t count, Deadline deadline, int alarm);

  Descriptor socket_;
  Descriptor received_;
};

/// Whether `descriptor` became readable or was closed before the deadline and before `alarm`.
bool await_input(int descriptor, Deadline deadline, int alarm = -1) noexcept;

}  // namespace backplane::core
