// What the tests of isolated devices share.
#pragma once

#include <gmock/gmock.h>

#include <backplane/backplane.hpp>
#include <functional>

#include "fault.hpp"
#include "support/failure.hpp"
#include "support/system.hpp"

namespace backplane::testing {

using Floats = std::vector<float>;

/// Offers the fragile plugins and the shipped ones.
RuntimeOptions fragile_runtime();
DeviceOptions isolated(std::chrono::milliseconds deadline = {});

/// A prepared RELU of three values.
struct Relu {
  explicit Relu(Device opened);

  bp_ticket start(const Floats& x) const;
  Floats operator()(const Floats& x) const;
  /// Throws if the result is wrong.
  void verify() const;

  Device device;
  Queue queue;
  Buffer input;
  Buffer output;
  Plan plan;
};

/// Matches what failure_of gives.
inline auto lost_because(const char* cause) {
  return ::testing::AllOf(::testing::StartsWith("BP_DEVICE_LOST"), ::testing::HasSubstr(cause));
}

/// Dead processes that nobody has collected count too.
std::vector<pid_t> children_of(pid_t parent);
/// The worker of a host that has exactly one.
pid_t worker_of(pid_t host);

#if defined(__linux__)
bool is_running(pid_t process);
/// Whether a file with `name` in its path is mapped into the process.
bool has_mapped(pid_t process, const std::string& name);
#endif

/// Waits up to 20 seconds.
bool eventually(const std::function<bool()>& condition);

}  // namespace backplane::testing
