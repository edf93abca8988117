#pragma once

#include <string>
#include <vector>

namespace backplane::testing {

struct ProcessResult {
  int status = 0;  ///< The exit status, or 128 plus the signal that ended the process.
  std::string out;
  std::string err;
};

/// Runs a program to its end, with no shell and no standard input. Each entry of `environment`,
/// "NAME=value", is added to this process's own.
ProcessResult run_process(const std::vector<std::string>& command,
                          const std::vector<std::string>& environment = {});

}  // namespace backplane::testing
