#include "command.hpp"

namespace backplane::cli {
namespace {

class Train final : public Command {
  std::vector<Argument> arguments() override { return {}; }
  int run(const SharedOptions& /*shared*/) override { throw UsageError("not implemented"); }
};

}  // namespace

std::unique_ptr<Command> make_train() { return std::make_unique<Train>(); }

}  // namespace backplane::cli
