// What a host and its worker process say to each other.
//
// A call is an operation and a few numbers in a mailbox in shared memory. Whatever is larger, such
// as a graph, the host lays out in shared memory with the worker's addresses, ready for the plugin.
// The worker's objects and addresses are only numbers to the host, which hands them back and never
// follows one.
#pragma once

#include <backplane/abi/table.h>

#include <array>
#include <atomic>
#include <cstdint>

#include "platform/futex.hpp"

namespace backplane::core::isolation {

/// An object or an address in the worker.
using Remote = std::uint64_t;

/// Each takes the arguments of the plugin function of its name, without the plugin or the device,
/// and its result is that function's, unless it says otherwise.
enum class Operation : std::uint64_t {
  start,        ///< (threads, log level) -> Offer bits. Loads the plugin.
  stop,         ///< Closes the device too.
  map,          ///< (bytes) -> the address of the memory that was just sent over the channel
  unmap,        ///< (address, bytes)
  spin,         ///< (nanoseconds) How long a thread polls for its next call before it sleeps.
  open_device,  ///< (config) -> traits
  open_queue,
  close_queue,
  wait,  ///< -> 1, or 0 on a timeout
  allocate,
  wrap,
  free,
  copy,
  create_constant,
  release_constant,
  supports,
  prepare,
  run,
  release_plan,
  wait_for,
  stats,
  trim,
  plan_scratch,
  cancel,
  profile,  ///< (plan, inputs, outputs, spans, capacity) -> the number of spans
};

/// The plugin's extensions that can cross to another process.
enum Offer : std::uint64_t {
  offers_host_memory = 1U << 0,
  offers_events = 1U << 1,
  offers_memory_control = 1U << 2,
  offers_cancel = 1U << 3,
  offers_profile = 1U << 4,
};

struct Request {
  Operation operation;
  std::array<std::uint64_t, 5> arguments = {};
};

struct Reply {
  std::uint64_t status;
  std::uint64_t value;
  std::uint64_t seal;  ///< See seal_of.
};

/// Tells a reply from a stray write by a worker whose memory is corrupt.
constexpr std::uint64_t seal_of(std::uint32_t sequence, std::uint64_t status, std::uint64_t value) {
  constexpr std::uint64_t odd = 0x9E3779B97F4A7C15;
  return ((((sequence + odd) * odd ^ status) * odd) ^ value) * odd;
}

/// Carries one call at a time, to a worker thread of its own. A call is in progress while `asked`
/// is ahead of `answered`.
struct Mailbox {
  alignas(64) futex::SharedWord asked;
  std::atomic<std::uint32_t> host_sleeps;
  Request request;
  alignas(64) futex::SharedWord answered;
  std::atomic<std::uint32_t> worker_sleeps;
  Reply reply;
  bp_error error;
};

/// The most calls in progress at once. A mailbox that is never used takes no memory and no thread.
constexpr std::uint32_t mailbox_count = 1024;

/// The first memory that the host sends.
struct IpcControlBlock {
  /// Rises after each log message on the channel: its level as one byte, and its text.
  alignas(64) std::atomic<std::uint32_t> logged;
  Mailbox mailboxes[mailbox_count];
};

struct ProfileSpan {
  std::uint64_t start_ns;
  std::uint64_t duration_ns;
  std::uint32_t node;
  char label[108];
};

}  // namespace backplane::core::isolation
