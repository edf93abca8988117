// The program in which the core runs what it does not yet trust. Only ChildProcess starts it:
//
//   backplane-helper MODE VERSION HOST
#include <cstdio>
#include <string_view>

#include "isolation/proxy.hpp"
#include "isolation/worker.hpp"
#include "loader/trial.hpp"
#include "platform/supervisor.hpp"

namespace backplane::core {
namespace {

constexpr struct {
  const char* name;
  void (*serve)(Channel& channel);
} modes[] = {
    {trial_mode, serve_trials},
    {isolation::worker_mode, isolation::serve_host},
};

void serve(std::string_view mode, std::string_view version, Channel& channel) {
  if (version != BACKPLANE_VERSION) {
    fail(BP_FAILED, "this helper belongs to Backplane " BACKPLANE_VERSION ", not ", version);
  }
  for (const auto& each : modes) {
    if (mode == each.name) return each.serve(channel);
  }
  fail(BP_FAILED, "this helper has no mode '", mode, "'");
}

}  // namespace
}  // namespace backplane::core

int main(int count, char** words) {
  using namespace backplane::core;
  const auto host = count == 4 ? parse_number(words[3]) : std::nullopt;
  if (!host) {
    std::fputs("Backplane starts this program by itself. Try `backplane doctor`.\n", stderr);
    return 2;
  }
  // The channel stays open until the process ends, so that the host never cuts the last words off.
  Channel channel;
  const auto work = [&] {
    channel = become_supervised_worker(static_cast<int>(*host));
    serve(words[1], words[2], channel);
  };
  const auto complain = [](const char* text) { std::fprintf(stderr, "%s\n", text); };
  leave_worker(backplane::capture_status(work, complain) == BP_OK ? 0 : 1);
}
