// A call's steps, as --explain and --profile show them.
#pragma once

#include <backplane/nn/call.hpp>
#include <string>
#include <vector>

namespace backplane::cli {

/// A table with a line for each node and device, and the reason for each fallback.
std::string placement_table(const std::vector<Step>& steps);

/// Timed steps in the Trace Event format, which Perfetto opens, with a track for each device.
std::string trace_json(const std::vector<Step>& steps);

}  // namespace backplane::cli
