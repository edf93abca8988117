#include "loader/trial.hpp"

#include <algorithm>
#include <cstdio>

#include "loader/judge.hpp"
#include "platform/library.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

constexpr const char* passed = "passed";
constexpr const char* refused = "refused";

Message encode_refusal(const Refusal& refusal) {
  const Reason& reason = refusal.reason;
  return {refused,
          reason.code,
          reason.required,
          reason.found,
          reason.remedy,
          reason.passing ? "passing" : "lasting",
          std::to_string(refusal.plugin_status)};
}

Refusal decode_refusal(const Message& answer, const std::string& during) {
  if (answer.size() != 7 || answer[0] != refused) {
    return Refusal(
        {codes::trial_crashed, "a plugin that survives its trial", "a garbled answer " + during});
  }
  const Code code{answer[1].c_str(), answer[4].c_str(),
                  answer[5] == "passing" ? Code::passing : Code::lasting};
  return Refusal({code, answer[2], answer[3]},
                 static_cast<bp_status>(parse_number(answer[6]).value_or(BP_FAILED)));
}

/// The plugin's own file has been judged, but only loading it shows what it links.
void check_stack(const std::vector<std::string>& excused) {
  for (const std::string& library : libraries_with_executable_stack()) {
    if (std::ranges::find(excused, library) == excused.end()) {
      throw Refusal(executable_stack_in(library));
    }
  }
}

/// Two threads show whether the kernels can share work, without the cost of starting more. Warnings
/// are printed, and so become part of the reason if the plugin then crashes.
std::shared_ptr<Services> trial_services() {
  const auto print = [](void*, bp_log_level, const char* text) { std::puts(text); };
  return std::make_shared<Services>(Services::Options{2, print, nullptr, BP_LOG_WARNING});
}

Message run_stage(const Message& question, Channel& channel, std::optional<LoadedPlugin>& plugin) {
  Message answer{passed};
  const std::string& stage = question.at(0);
  if (stage == "load") {
    plugin.emplace(LoadOrder::decode(question, channel.take_descriptor()), trial_services());
  } else if (stage == "start") {
    plugin.value().start();
  } else if (stage == "list") {
    for (const bp_device_description& device : plugin.value().list_devices()) {
      answer.emplace_back(reinterpret_cast<const char*>(&device), sizeof device);
    }
  } else if (stage == "test") {
    plugin.value().self_test(static_cast<std::uint32_t>(parse_number(question.at(1)).value()));
    for (const std::string& library : loaded_libraries()) {
      const std::optional<FileIdentity> found = identify(library);
      if (found && found != plugin->image().file().identity())
        answer.push_back(absolute_path(library));
    }
  } else if (stage == "unload") {
    plugin.reset();
  } else {
    fail(BP_INVALID_ARGUMENT, "there is no stage '", stage, "'");
  }
  return answer;
}

}  // namespace

Trial::Trial(Helper& helper, const LoadOrder& order) : helper_(helper) {
  pass(order.encode(), "while loading the plugin", order.image->file().descriptor());
  pass({"start"}, "while starting the plugin");
}

std::vector<bp_device_description> Trial::list_devices() {
  const Message answer = pass({"list"}, "while listing the devices");
  std::vector<bp_device_description> devices(answer.size() - 1);
  for (std::size_t i = 0; i < devices.size(); ++i) {
    answer[i + 1].copy(reinterpret_cast<char*>(&devices[i]), sizeof devices[i]);
    devices[i].name[sizeof devices[i].name - 1] = '\0';
  }
  return devices;
}

std::vector<std::string> Trial::self_test(std::uint32_t device) {
  const Message answer =
      pass({"test", std::to_string(device)}, concat("in the self-test of device ", device));
  return {answer.begin() + 1, answer.end()};
}

void Trial::finish() { pass({"unload"}, "while stopping and unloading the plugin"); }

Message Trial::pass(const Message& question, const std::string& during, int descriptor) {
  try {
    Message answer = helper_.ask(question, descriptor);
    if (!answer.empty() && answer[0] == passed) return answer;
    helper_.dismiss();
    throw decode_refusal(answer, during);
  } catch (const Helper::Silence& silence) {
    if (silence.timed_out) {
      refuse(codes::trial_timeout, "a plugin that answers in time", silence.describe(during));
    }
    Reason reason(codes::trial_crashed, "a plugin that survives its trial",
                  silence.describe(during));
    // No fault of a plugin's raises this signal: the system does when it is out of memory.
    reason.passing = silence.what.find("SIGKILL") != std::string::npos;
    throw Refusal(std::move(reason));
  }
}

void serve_trials(Channel& channel) {
  std::optional<LoadedPlugin> plugin;
  const std::vector<std::string> excused = libraries_with_executable_stack();
  channel.send({greeting});
  while (const std::optional<Message> question = channel.receive()) {
    try {
      const std::optional<Message> finding = answer_probe(*question);
      const Message answer = finding ? *finding : run_stage(*question, channel, plugin);
      if (!finding) check_stack(excused);
      channel.send(answer);
    } catch (const Refusal& refusal) {
      channel.send(encode_refusal(refusal));
    } catch (const Shortage& shortage) {
      channel.send({shortage_answer, shortage.what()});
    }
  }
}

}  // namespace backplane::core
