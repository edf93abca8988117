#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "platform/posix/dialect.hpp"

namespace backplane::core {

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void kill_orphans() {
  constexpr int max_rounds = 1000;
  for (int round = 0; round < max_rounds; ++round) {
    pid_t collected = 0;
    while ((collected = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (collected < 0) return;
    std::ifstream children("/proc/thread-self/children");
    for (pid_t child = 0; children >> child;) kill(child, SIGKILL);
    poll(nullptr, 0, 1);
  }
}

void die_with_parent() { prctl(PR_SET_PDEATHSIG, SIGKILL); }

}  // namespace backplane::core
