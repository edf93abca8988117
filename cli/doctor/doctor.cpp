#include "command.hpp"

namespace backplane::cli {
namespace {

class Doctor final : public Command {
  std::vector<Argument> arguments() override { return {}; }
  int run(const SharedOptions& /*shared*/) override { throw UsageError("not implemented"); }
};

}  // namespace

std::unique_ptr<Command> make_doctor() { return std::make_unique<Doctor>(); }

}  // namespace backplane::cli
