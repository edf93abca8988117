// A plugin that fails on request (see fault.hpp). It is built like a GPU's: the host cannot address
// its memory, and its work is queued. Its one operator is RELU, computed by the function that the
// build names in FRAGILE_RELU.

#include <atomic>
#include <backplane/kit/plugin_table.hpp>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <random>
#include <thread>

#include "../../support/system.hpp"
#include "fault.hpp"

/// Gives null, or the name of an error that is final.
extern "C" const char* FRAGILE_RELU(const float* x, float* y, std::size_t count);

namespace backplane::testing {
namespace {

using namespace std::chrono_literals;

#if defined(_WIN32)

std::vector<void*> shared_memory() {
  std::vector<void*> starts;
  MEMORY_BASIC_INFORMATION region{};
  for (char* at = nullptr; VirtualQuery(at, &region, sizeof region) != 0; at += region.RegionSize) {
    const bool is_shared = region.Type == MEM_MAPPED && region.Protect == PAGE_READWRITE;
    if (is_shared && region.RegionSize >= 1U << 16U) starts.push_back(at);
  }
  return starts;
}

void write_to_the_channel(std::string_view text) {
  HANDLE channel = LongToHandle(std::atoi(std::strrchr(GetCommandLineA(), ' ')));
  static OVERLAPPED transfer;
  WriteFile(channel, text.data(), static_cast<DWORD>(text.size()), nullptr, &transfer);
}

#else

std::vector<void*> shared_memory() {
  std::vector<void*> starts;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") == std::string::npos) continue;
    starts.push_back(reinterpret_cast<void*>(std::stoull(line, nullptr, 16)));
  }
  return starts;
}

void write_to_the_channel(const char* text) { dprintf(3, "%s", text); }

#endif

void scribble_on_shared_memory(unsigned seed) {
  std::mt19937 random(seed);
  for (void* start : shared_memory()) {
    auto* words = static_cast<volatile std::uint32_t*>(start);
    for (int i = 0; i < 1024; ++i) {
      if (random() % 4 <= seed % 4) words[i] = random() >> (random() % 32);
    }
  }
}

class Memory : public kit::Buffer {
 public:
  explicit Memory(std::uint64_t bytes) : owned_(bytes) { set_address(owned_.data()); }
  explicit Memory(void* borrowed) { set_address(borrowed); }

 private:
  std::vector<std::byte> owned_;
};

class Queue : public kit::Queue {
 public:
  explicit Queue(const bp_host_services& host) : host_(host) {}

  std::unique_ptr<kit::Plan> prepare(GraphView graph, Span<kit::Constant* const>) override;

  bp_ticket copy(const bp_copy& copy) override {
    std::memcpy(kit::target_of(copy), kit::source_of(copy), copy.bytes);
    return ++ticket_;
  }

  bp_ticket run(const float* x, float* y, std::size_t count) {
    if (x[0] >= trigger(Fault::segfault)) commit(static_cast<Fault>(static_cast<int>(x[0])), x);
    if (const char* error = FRAGILE_RELU(x, y, count)) fail(BP_DEVICE_LOST, error);
    return ++ticket_;
  }

  bool wait(bp_ticket /*ticket*/, std::uint64_t timeout_ns) override {
    if (failed_.exchange(false)) fail(BP_INVALID_ARGUMENT, "the queued work failed");
    if (!stuck_) return true;
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(timeout_ns, BP_FOREVER / 4)));
    return false;
  }

  void cancel() noexcept override { cancelled_ = true; }

 private:
  void commit(Fault fault, const float* x) {
    switch (fault) {
      case Fault::segfault: segfault(); break;
      case Fault::abort: std::fputs("the vendor's last words\n", stderr); std::abort();
      case Fault::exit: std::_Exit(0);
      case Fault::hang: std::this_thread::sleep_for(1h); break;
      case Fault::hang_in_queue: stuck_ = true; break;
      case Fault::sticky_error: fail(BP_DEVICE_LOST, "an illegal address");
      case Fault::late_error: failed_ = true; break;
      case Fault::scribble: scribble_on_shared_memory(static_cast<unsigned>(x[1])); break;
      case Fault::babble:
        write_to_the_channel("this is no message");
        std::this_thread::sleep_for(1h);
        break;
      case Fault::log:
        for (int i = 0; i < 5000; ++i) host_.log(host_.context, BP_LOG_WARNING, "from the plugin");
        break;
      case Fault::await_cancel:
        while (!cancelled_.exchange(false)) std::this_thread::sleep_for(1ms);
        fail(BP_CANCELLED, "the run was cancelled");
      case Fault::illegal_access: break;
    }
  }

  const bp_host_services& host_;
  bp_ticket ticket_ = 0;
  std::atomic<bool> stuck_{false};
  std::atomic<bool> failed_{false};
  std::atomic<bool> cancelled_{false};
};

class Plan : public kit::Plan {
 public:
  Plan(Queue& queue, std::size_t count) : queue_(queue), count_(count) {}

  bp_ticket run(const bp_plugin_binding* inputs, const bp_plugin_binding* outputs) override {
    return queue_.run(reinterpret_cast<const float*>(kit::address_of(inputs[0])),
                      reinterpret_cast<float*>(kit::address_of(outputs[0])), count_);
  }

 private:
  Queue& queue_;
  std::size_t count_;
};

std::unique_ptr<kit::Plan> Queue::prepare(GraphView graph, Span<kit::Constant* const>) {
  if (graph.node_count() != 1) fail(BP_UNSUPPORTED, "a plan has one node");
  return std::make_unique<Plan>(*this, graph.type(0).count());
}

class Device : public kit::Device {
 public:
  explicit Device(const bp_host_services& host) : host_(host) {}

  std::unique_ptr<kit::Queue> open_queue() override { return std::make_unique<Queue>(host_); }
  std::unique_ptr<kit::Buffer> allocate(std::uint64_t bytes) override {
    return std::make_unique<Memory>(bytes);
  }
  std::unique_ptr<kit::Buffer> allocate_host(std::uint64_t bytes) override {
    return allocate(bytes);
  }
  std::unique_ptr<kit::Buffer> wrap_host(void* address, std::uint64_t /*bytes*/) override {
    return std::make_unique<Memory>(address);
  }
  std::unique_ptr<kit::Constant> create_constant(const TensorType&, const void*) override {
    return std::make_unique<kit::Constant>();
  }
  std::string decline(GraphView /*graph*/, NodeView node) override {
    return node.op() == BP_OP_RELU ? "" : "only relu is known here";
  }

 private:
  const bp_host_services& host_;
};

class Backend : public kit::Backend {
 public:
  static constexpr unsigned extensions =
      kit::host_memory | kit::cancellation | kit::device_memory | kit::streams;

  explicit Backend(const bp_host_services& host) : host_(host) {}

  std::vector<kit::DeviceDescription> devices() override { return {{"a fragile device"}}; }
  std::unique_ptr<kit::Device> open(const bp_device_config& /*config*/) override {
    return std::make_unique<Device>(host_);
  }
  void self_test(std::uint32_t /*device*/) override {
    const float x = -1;
    float y = 1;
    if (const char* error = FRAGILE_RELU(&x, &y, 1)) fail(BP_FAILED, error);
    if (y != 0) fail(BP_FAILED, "relu(-1) is not 0");
  }

 private:
  const bp_host_services& host_;
};

}  // namespace
}  // namespace backplane::testing

BP_DEFINE_PLUGIN { return backplane::kit::plugin_table<backplane::testing::Backend>(); }
