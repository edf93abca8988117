#include "command.hpp"

namespace backplane::cli {
namespace {

class Check final : public Command {
  std::vector<Argument> arguments() override { return {}; }
  int run(const SharedOptions& /*shared*/) override { throw UsageError("not implemented"); }
};

}  // namespace

std::unique_ptr<Command> make_check() { return std::make_unique<Check>(); }

}  // namespace backplane::cli
