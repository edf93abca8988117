#include "loader/trial.hpp"

#include <cstdio>

#include "probe/wire.hpp"
#include "runtime/services.hpp"

namespace backplane::core {
namespace {

constexpr const char* passed = "passed";
constexpr const char* refused = "refused";

Reason decode_refusal(const Message& answer, const std::string& during) {
  if (answer.size() == 4 && answer[0] == refused) {
    for (const CodeText& each : all_codes()) {
      if (answer[1] == each.name) return {each.code, answer[2], answer[3]};
    }
  }
  return {Code::trial_crashed, "a plugin that survives its trial", "a garbled answer " + during};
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

void Trial::self_test(std::uint32_t device) {
  pass({"test", std::to_string(device)}, concat("in the self-test of device ", device));
}

void Trial::finish() { pass({"unload"}, "while stopping and unloading the plugin"); }

Message Trial::pass(const Message& question, const std::string& during, int descriptor) {
  try {
    Message answer = helper_.ask(question, descriptor);
    if (!answer.empty() && answer[0] == passed) return answer;
    helper_.dismiss();
    throw Refusal(decode_refusal(answer, during));
  } catch (const Helper::Silence& silence) {
    if (silence.timed_out) {
      refuse(Code::trial_timeout, "a plugin that answers in time", silence.describe(during));
    }
    refuse(Code::trial_crashed, "a plugin that survives its trial", silence.describe(during));
  }
}

void serve_trials(Channel& channel) {
  std::optional<LoadedPlugin> plugin;
  channel.send({greeting});
  while (const std::optional<Message> question = channel.receive()) {
    try {
      const std::optional<Message> finding = answer_probe(*question);
      channel.send(finding ? *finding : run_stage(*question, channel, plugin));
    } catch (const Refusal& refusal) {
      const Reason& reason = refusal.reason;
      channel.send({refused, text_of(reason.code).name, reason.required, reason.found});
    }
  }
}

}  // namespace backplane::core
