#pragma once

#include <backplane/host/report.hpp>
#include <string>

namespace backplane::cli {

/// The report, for people. `source` names the file that the machine's facts came from, if any.
std::string lay_out(const Report& report, const std::string& source, bool colour);

}  // namespace backplane::cli
