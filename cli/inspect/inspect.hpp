#pragma once

#include "command.hpp"

namespace backplane::cli {

std::unique_ptr<Command> make_inspect();

}  // namespace backplane::cli
