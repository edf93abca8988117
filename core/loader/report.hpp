#pragma once

#include "loader/json.hpp"
#include "loader/request.hpp"
#include "loader/scan.hpp"

namespace backplane::core {

/// The doctor's document: every candidate is tried here or, given another machine, only judged.
Field make_report(Scan& scan, const Request& request, const std::optional<Machine>& other);

}  // namespace backplane::core
