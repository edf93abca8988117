#pragma once

#include <string>
#include <vector>

namespace backplane::core {

struct Processor {
  std::string model;
  std::vector<std::string> features;  ///< Usable, under the names of cpu_note.h.
  std::vector<std::string> disabled;  ///< The CPU has them, but the system does not allow them.
};

Processor this_processor();

}  // namespace backplane::core
