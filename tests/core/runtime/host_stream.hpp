#pragma once

#include <algorithm>
#include <backplane/abi/span.hpp>
#include <backplane/host/memory.hpp>
#include <future>
#include <vector>

#include "fixtures/stream.hpp"

namespace backplane::testing {

/// A stream of the host's, for the slow plugin. Nothing on it happens before `finish`, so a call
/// that waits for it hangs, and work that does not follow it sees old values.
class HostStream {
 public:
  HostStream() {
    enqueue([opened = gate_.get_future().share()] { opened.wait(); });
  }

  void* native() { return &stream_; }

  void fill(const Buffer& buffer, float value) {
    const Span<float> values = lend(buffer);
    enqueue([=] { std::ranges::fill(values, value); });
  }
  void read(const Buffer& buffer) {
    const Span<float> values = lend(buffer);
    enqueue([=, this] { read_.assign(values.begin(), values.end()); });
  }

  /// Gives what was read last.
  std::vector<float> finish() {
    // Time for work that is wrongly free to go ahead.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    gate_.set_value();
    stream_.reach(enqueue([] {}), BP_FOREVER);
    return read_;
  }

 private:
  bp_ticket enqueue(const std::function<void()>& work) {
    return stream_.submit([work](bool /*cancelled*/) {
      work();
      return bp_status{BP_OK};
    });
  }
  Span<float> lend(const Buffer& buffer) {
    loans_.push_back(buffer.lend(BP_MEMORY_DEVICE));
    return {loans_.back().data<float>(), buffer.size() / sizeof(float)};
  }

  std::vector<Loan> loans_;
  std::vector<float> read_;
  Stream stream_;
  std::promise<void> gate_;  // Destroyed first, which lets the stream end.
};

}  // namespace backplane::testing
