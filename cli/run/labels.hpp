#pragma once

#include <string>
#include <vector>

namespace backplane::cli {

/// The class names in a UTF-8 file with one on each line. Blank lines do not count.
std::vector<std::string> read_labels(const std::string& path);

}  // namespace backplane::cli
