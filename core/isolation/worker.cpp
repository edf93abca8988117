#include "isolation/worker.hpp"

#include <backplane/abi/error.hpp>
#include <mutex>
#include <optional>
#include <thread>

#include "isolation/dispatcher.hpp"
#include "isolation/polling.hpp"
#include "platform/shared_memory.hpp"
#include "platform/supervisor.hpp"
#include "runtime/services.hpp"

namespace backplane::core::isolation {
namespace {

using namespace std::chrono_literals;

class Worker {
 public:
  explicit Worker(Channel& channel)
      : channel_(channel),
        control_(*reinterpret_cast<IpcControlBlock*>(map_next(sizeof(IpcControlBlock)))),
        order_(receive()),
        image_(channel.take_descriptor()) {}

  /// Each mailbox has a thread, which is started when the one before it gets its first call.
  [[noreturn]] void serve(std::uint32_t index) noexcept {
    Mailbox& mailbox = control_.mailboxes[index];
    await_call(mailbox, 1);
    if (index + 1 < mailbox_count) std::thread([this, index] { serve(index + 1); }).detach();
    for (std::uint32_t sequence = 1;; await_call(mailbox, ++sequence)) answer(mailbox, sequence);
  }

 private:
  Message receive() {
    std::optional<Message> message = channel_.receive();
    if (!message) leave_worker(1);
    return std::move(*message);
  }

  /// Maps the memory that the host has just sent.
  std::byte* map_next(std::size_t bytes) {
    receive();
    return SharedMemory::map(channel_.take_descriptor(), bytes);
  }

  void await_call(Mailbox& mailbox, std::uint32_t sequence) const {
    if (poll_until([&] { return mailbox.asked == sequence; }, spin_.load())) return;
    mailbox.worker_sleeps = 1;
    for (std::uint32_t seen = 0; (seen = mailbox.asked) != sequence;) {
      futex::wait_shared(mailbox.asked, seen, 1h);
    }
    mailbox.worker_sleeps = 0;
  }

  void answer(Mailbox& mailbox, std::uint32_t sequence) {
    const Request request = mailbox.request;
    bp_error& error = mailbox.error;
    error.text[0] = '\0';
    std::uint64_t value = 0;
    bp_status status = BP_OK;
    const bp_status thrown =
        capture_status([&] { status = call(request, value, &error); },
                       [&](const char* text) { copy_text(text, error.text, sizeof error); });

    const auto outcome = static_cast<std::uint64_t>(thrown != BP_OK ? thrown : status);
    mailbox.reply = {outcome, value, seal_of(sequence, outcome, value)};
    mailbox.answered = sequence;
    if (mailbox.host_sleeps != 0) futex::wake_shared(mailbox.answered);
  }

  bp_status call(const Request& request, std::uint64_t& result, bp_error* error) {
    const std::uint64_t first = request.arguments[0];
    const std::uint64_t second = request.arguments[1];
    switch (request.operation) {
      case Operation::start:
        start(static_cast<std::uint32_t>(first), static_cast<bp_log_level>(second));
        result = dispatcher_->offers();
        return BP_OK;
      case Operation::map: result = reinterpret_cast<Remote>(map_next(first)); return BP_OK;
      case Operation::unmap:
        SharedMemory::unmap(reinterpret_cast<void*>(first), second);
        return BP_OK;
      case Operation::spin: spin_ = std::chrono::nanoseconds(first); return BP_OK;
      default: return dispatcher_->call(request, result, error);
    }
  }

  void start(std::uint32_t threads, bp_log_level level) {
    auto services = std::make_shared<Services>(Services::Options{threads, send_log, this, level});
    const LoadOrder order = LoadOrder::decode(order_, std::move(image_));
    dispatcher_ = std::make_unique<Dispatcher>(load(order, std::move(services)));
  }

  static void send_log(void* self, bp_log_level level, const char* text) {
    constexpr std::size_t longest = 1U << 16U;
    Worker& worker = *static_cast<Worker*>(self);
    const std::lock_guard lock(worker.log_mutex_);
    worker.channel_.send({std::string(1, static_cast<char>(level)),
                          std::string(std::string_view(text).substr(0, longest))});
    ++worker.control_.logged;
  }

  Channel& channel_;
  IpcControlBlock& control_;
  Message order_;
  Descriptor image_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::atomic<std::chrono::nanoseconds> spin_{0ns};
  std::mutex log_mutex_;
};

}  // namespace

void serve_host(Channel& channel) { Worker(channel).serve(0); }

}  // namespace backplane::core::isolation
