#include "command.hpp"

namespace backplane::cli {
namespace {

class Bench final : public Command {
  std::vector<Argument> arguments() override { return {}; }
  int run(const SharedOptions& /*shared*/) override { throw UsageError("not implemented"); }
};

}  // namespace

std::unique_ptr<Command> make_bench() { return std::make_unique<Bench>(); }

}  // namespace backplane::cli
