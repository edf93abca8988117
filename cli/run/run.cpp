#include "command.hpp"

namespace backplane::cli {
namespace {

class Run final : public Command {
  std::vector<Argument> arguments() override { return {}; }
  int run(const SharedOptions& /*shared*/) override { throw UsageError("not implemented"); }
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<Run>(); }

}  // namespace backplane::cli
