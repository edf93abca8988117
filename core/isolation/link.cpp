#include "isolation/link.hpp"

#include <algorithm>
#include <thread>

#include "isolation/polling.hpp"
#include "platform/fork.hpp"
#include "platform/limits.hpp"
#include "runtime/services.hpp"

namespace backplane::core::isolation {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Starting and stopping end even if the host has set no deadline.
constexpr Link::Duration time_to_start = 60s;
constexpr Link::Duration time_to_stop = 10s;

Link::Duration to_duration(std::uint64_t deadline_ms) {
  constexpr std::uint64_t longest = Link::Duration::max() / 1ms;
  if (deadline_ms == 0 || deadline_ms >= longest) return Link::Duration::max();
  return std::chrono::milliseconds(deadline_ms);
}

}  // namespace

Link::Link(const Launch& launch, std::shared_ptr<Services> services, std::uint64_t deadline_ms)
    : services_(std::move(services)),
      name_(launch.name),
      generation_(fork_generation()),
      host_deadline_(to_duration(deadline_ms)),
      deadline_(deadline_ms != 0 ? std::max(host_deadline_, time_to_start) : time_to_start),
      shared_(sizeof(IpcControlBlock)),
      control_(*reinterpret_cast<IpcControlBlock*>(shared_.data())),
      process_(launch.helper, worker_mode) {
  const Channel& channel = process_.channel();
  if (!channel.send({}, shared_.take_descriptor().get()) ||
      !channel.send(launch.order, launch.image)) {
    lose(nullptr);
  }
}

void Link::begin_serving(bool accelerator) {
  deadline_ = host_deadline_;
  // Waking from sleep takes longer than a GPU's whole call may. A CPU's kernels need the core.
  if (usable_cores() == 1) return;
  spin_ = accelerator ? Duration(20ms) : Duration(30us);
  call({Operation::spin, {static_cast<std::uint64_t>(std::min<Duration>(spin_, 2ms).count())}});
}

void Link::check() const {
  if (generation_ != fork_generation()) {
    fail(BP_FORKED, "the worker process of ", name_, " belongs to the parent process");
  }
  if (lost_) throw Error(BP_DEVICE_LOST, cause_.text);
}

std::uint32_t Link::take_line() {
  // The lowest first: its thread in the worker is the likeliest to be awake, and starts the next.
  while (true) {
    check();
    for (std::uint32_t i = 0; i < mailbox_count; ++i) {
      if (!lines_[i].busy.load(std::memory_order_relaxed) && !lines_[i].busy.exchange(true)) {
        return i;
      }
    }
    std::this_thread::sleep_for(1ms);
  }
}

std::uint64_t Link::call(const Request& request, Duration extra) {
  const std::uint32_t index = take_line();
  const std::unique_ptr<Line, decltype([](Line* taken) { taken->busy = false; })> line(
      &lines_[index]);
  Mailbox& mailbox = control_.mailboxes[index];
  const std::uint32_t sequence = ++line->sequence;

  mailbox.request = request;
  mailbox.asked = sequence;
  if (mailbox.worker_sleeps != 0) futex::wake_shared(mailbox.asked);
  if (!poll_until([&] { return mailbox.answered != sequence - 1; }, std::min(spin_, deadline_))) {
    sleep_until_answered(mailbox, sequence, extra);
  }

  const volatile Reply& reply = mailbox.reply;
  const std::uint64_t status = reply.status;
  const std::uint64_t value = reply.value;
  if (mailbox.answered != sequence || reply.seal != seal_of(sequence, status, value)) {
    lose("sent a reply that makes no sense");
  }
  if (control_.logged != logged_) forward_log();
  if (status == BP_OK) return value;

  bp_error error;
  take_text(mailbox.error.text, error.text);
  if (status == BP_DEVICE_LOST) lose(concat("lost its device: ", error.text).c_str());
  throw Error(status < BP_FAILED ? static_cast<bp_status>(status) : BP_FAILED, error.text);
}

void Link::sleep_until_answered(Mailbox& mailbox, std::uint32_t sequence, Duration extra) {
  const auto start = Clock::now() - spin_;
  const auto answered = [&] { return mailbox.answered != sequence - 1; };
  // A dead worker wakes nobody, so the sleep is in slices.
  for (Duration slice = 1ms;; slice = std::min<Duration>(2 * slice, 32ms)) {
    mailbox.host_sleeps = 1;
    futex::wait_shared(mailbox.answered, sequence - 1, slice);
    mailbox.host_sleeps = 0;
    if (answered()) return;

    check();
    forward_log();
    if (process_.ends_by(Clock::now())) lose(nullptr);
    if (Clock::now() - start - extra > deadline_ && !answered()) lose_to_deadline();
    // A stray write in the worker may have undone the request, or hidden that its thread sleeps.
    mailbox.asked = sequence;
    futex::wake_shared(mailbox.asked);
  }
}

std::uint64_t Link::tell(const Request& request) noexcept {
  if (lost_) return 0;
  try {
    return call(request);
  } catch (...) {
    return 0;
  }
}

Remote Link::share(SharedMemory& memory) {
  check();
  if (!process_.channel().send({}, memory.take_descriptor().get())) lose(nullptr);
  return call({Operation::map, {memory.size()}});
}

void Link::forward_log() {
  const std::unique_lock lock(log_mutex_, std::try_to_lock);
  if (!lock) return;
  logged_ = control_.logged.load();
  Channel& channel = process_.channel();
  // Bounded, so that a worker that never stops talking still meets its deadline.
  for (int i = 0; i < 4096 && channel.has_input(); ++i) {
    const std::optional<Message> message = channel.receive(Clock::now() + 1s);
    if (!message || message->size() != 2 || message->front().size() != 1) {
      const bool ended = process_.ends_by(Clock::now() + 1s);
      lose(ended ? nullptr : "sent a message that makes no sense");
    }
    services_->log(static_cast<unsigned char>(message->front()[0]), message->back());
  }
}

void Link::lose(const char* event) {
  const std::lock_guard lock(loss_mutex_);
  if (!lost_) {
    copy_text("the worker process is gone", cause_.text, sizeof cause_);
    capture_status(
        [&] {
          const ChildProcess::Ending ending = process_.end();
          std::string cause =
              concat("the worker process of ", name_, ' ', event != nullptr ? event : ending.how);
          if (!ending.output.empty()) cause += "; it last printed: " + ending.output;
          while (cause.back() == '\n') cause.pop_back();
          copy_text(cause, cause_.text, sizeof cause_);
        },
        [](const char*) {});
    lost_ = true;
  }
  throw Error(BP_DEVICE_LOST, cause_.text);
}

void Link::lose_to_deadline() {
  lose(concat("missed the deadline of ", deadline_ / 1ms, " ms, and was killed").c_str());
}

void Link::close() noexcept {
  if (lost_ || generation_ != fork_generation()) return;
  deadline_ = std::min(host_deadline_, time_to_stop);
  tell({Operation::stop});
  capture_status([&] { lose("has been closed"); }, [](const char*) {});
}

}  // namespace backplane::core::isolation
