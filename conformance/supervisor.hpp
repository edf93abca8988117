#pragma once

#include <chrono>

#include "conformance/case.hpp"

namespace backplane::conformance {

enum class Outcome { passed, failed, declined, skipped };

struct Result {
  std::string name;
  Outcome outcome;
  std::string message = {};  ///< Why it did not pass.
  std::string stage = {};
  std::string graph = {};
};

/// The part of a case's name before the first slash.
std::string group_of(const std::string& name);

/// Runs the cases in a child process, and starts another after one that crashes, hangs or loses
/// its device. Reports each case in order, and a failure of its own if the plugin cannot be opened
/// or the process cannot exit. Gives the device's id. The caller must not have started a thread.
/// On Windows the child runs the program again, so it must come here with the same arguments.
std::string run_cases(const Target& target, const std::vector<Case>& cases,
                      std::chrono::seconds deadline, const std::function<void(Result)>& report);

}  // namespace backplane::conformance
