#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "options.hpp"

namespace backplane::cli {

/// One parameter of a command. A name without dashes is positional. The target's type decides the
/// form: a bool is a switch, and a vector is an option that may be repeated.
struct Parameter {
  using Target =
      std::variant<bool*, std::string*, std::vector<std::string>*, std::uint32_t*, std::uint64_t*,
                   double*, std::optional<std::uint32_t>*, std::optional<double>*>;

  std::string name;
  Target target;
  std::string value_name;  ///< For the help, such as "FILE".
  std::string help;
  bool required = false;
};

/// Ends the command with status 2. Any other exception ends it with its message and status 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class Command {
 public:
  virtual ~Command() = default;

  /// A parameter with no help is internal, and is not listed.
  virtual std::vector<Parameter> parameters() = 0;
  /// Gives the exit status.
  virtual int run(const SharedOptions& shared) = 0;
};

std::unique_ptr<Command> make_doctor();
std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_train();
std::unique_ptr<Command> make_check();

}  // namespace backplane::cli
