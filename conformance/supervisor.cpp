#include "conformance/supervisor.hpp"

#include <cstdlib>
#include <optional>

#include "platform/supervisor.hpp"

namespace backplane::conformance {
namespace {

/// After this many, the rest of a group is skipped: each costs a new process, or a whole deadline.
constexpr int max_crashes_in_group = 3;

/// A worker sends one of these letters, and text.
enum class Message : char {
  opened = 'o',
  stage = 's',
  graph = 'g',
  passed = 'p',
  declined = 'd',
  failed = 'f',
  /// A failure after which the worker cannot go on.
  lost = 'l'
};

class Worker final : public Subject {
 public:
  Worker(const Target& target, core::Channel& channel) : Subject(target), channel_(channel) {}

  /// Starts with the case whose index it is sent.
  [[noreturn]] void run(Span<const Case> cases) {
    try {
      cases = cases.subspan(std::stoull(channel_.receive().value().at(0)));
      send(Message::opened, device().id());
      for (const Case& each : cases) run(each);
      // The process ends with the plugin open, as that of a careless host does.
      queue();
    } catch (const std::exception& error) {
      send(Message::lost, error.what());
      core::leave_worker(1);
    }
    std::exit(0);
  }

 private:
  void run(const Case& each) {
    try {
      each.run(*this);
      send(Message::passed, "");
    } catch (const Declined& declined) {
      send(Message::declined, declined.reason);
    } catch (const Error& error) {
      if (error.status() == BP_DEVICE_LOST) throw;
      send(Message::failed, error.what());
    }
  }

  void set_stage(const std::string& stage) override { send(Message::stage, stage); }
  void set_graph(const std::string& listing) override { send(Message::graph, listing); }

  void send(Message kind, const std::string& text) const {
    constexpr std::size_t max_length = 1U << 19U;
    if (!channel_.send({{static_cast<char>(kind)}, text.substr(0, max_length)})) {
      core::leave_worker(1);
    }
  }

  core::Channel& channel_;
};

/// This process's end of a worker.
class Child {
 public:
  Child(const Target& target, Span<const Case> cases, std::size_t first,
        std::chrono::seconds patience)
      : patience_(patience),
        process_([&](core::Channel& channel) { Worker(target, channel).run(cases); }) {
    process_.channel().send({std::to_string(first)});
  }

  /// Nothing if the worker has ended, or was silent until the deadline.
  std::optional<std::pair<Message, std::string>> receive() {
    const core::Deadline deadline = core::Deadline::clock::now() + patience_;
    const std::optional<core::Message> fields = process_.receive(deadline);
    hung_ = !fields && core::Deadline::clock::now() >= deadline;
    if (!fields || fields->size() != 2) return std::nullopt;
    return std::pair(static_cast<Message>(fields->front()[0]), fields->back());
  }

  /// Once there is nothing to receive: how the worker ended, or nothing if it exited with 0.
  std::optional<std::string> fate() {
    if (hung_) return concat("hung: no progress for ", patience_.count(), " s");
    const core::ChildProcess::Ending ending = process_.end();
    if (ending.succeeded) return std::nullopt;
    if (!ending.fatal_signal.empty()) return "crashed with " + ending.fatal_signal;
    return "the process " + ending.how;
  }

 private:
  std::chrono::seconds patience_;
  core::ChildProcess process_;
  bool hung_ = false;
};

/// Fills in the result of the worker's next step. False if the worker did not outlive it.
bool follow(Child& child, Result& result) {
  while (auto message = child.receive()) {
    auto& [kind, text] = *message;
    if (kind == Message::stage || kind == Message::graph) {
      (kind == Message::stage ? result.stage : result.graph) = std::move(text);
      continue;
    }
    result.message = std::move(text);
    if (kind == Message::passed || kind == Message::opened) result.outcome = Outcome::passed;
    if (kind == Message::declined) result.outcome = Outcome::declined;
    return kind != Message::lost;
  }
  result.message = child.fate().value_or("the process exited with status 0");
  return false;
}

}  // namespace

std::string group_of(const std::string& name) { return name.substr(0, name.find('/')); }

std::string run_cases(const Target& target, const std::vector<Case>& cases,
                      std::chrono::seconds deadline, const std::function<void(Result)>& report) {
  std::string device, crashing_group;
  int crashes = 0;
  std::size_t next = 0;
  const auto skip_while = [&](auto condition) {
    while (next < cases.size() && condition()) report({cases[next++].name, Outcome::skipped});
  };

  while (next < cases.size()) {
    Child child(target, cases, next, deadline);
    Result opening{"lifecycle/open", Outcome::failed};
    if (!follow(child, opening)) {
      skip_while([] { return true; });
      report(opening);
      break;
    }
    device = opening.message;

    bool alive = true;
    while (alive && next < cases.size()) {
      Result result{cases[next++].name, Outcome::failed};
      alive = follow(child, result);
      report(std::move(result));
    }
    if (alive) {
      const auto last_words = child.receive();
      if (const auto fate = last_words ? last_words->second : child.fate()) {
        report({"lifecycle/exit", Outcome::failed, *fate, "exiting with the device open"});
      }
    } else {
      const std::string group = group_of(cases[next - 1].name);
      crashes = std::exchange(crashing_group, group) == group ? crashes + 1 : 1;
      skip_while(
          [&] { return crashes == max_crashes_in_group && group_of(cases[next].name) == group; });
    }
  }
  return device;
}

}  // namespace backplane::conformance
