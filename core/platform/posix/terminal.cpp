#include "platform/terminal.hpp"

#include <unistd.h>

namespace backplane::core {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

}  // namespace backplane::core
