#pragma once

#include <backplane/nn/session.h>

#include "session/held.hpp"

namespace backplane::nn {

bool is_named(const bp_argument& argument);
/// Whether the port's declaration allows a tensor of that type.
bool fits(const TensorType& type, const Port& port);

/// Finds inputs that disagree on an axis that the model names. Exporters often give unrelated axes
/// one name, so that is no error by itself, but it is the likely cause of one.
class NamedAxes {
 public:
  void add(const Port& port, Ints shape);
  /// Throws the disagreement in place of the error, if it may have caused that.
  void blame(const Error& error) const;

 private:
  std::map<std::string, std::pair<const Port*, std::int64_t>> first_;
  std::string disagreement_;
};

/// The arguments and wanted outputs of one run, checked against the model. It points into the
/// caller's arguments.
struct Request {
  /// Throws BP_INVALID_ARGUMENT for a wrong name.
  Request(const Network& network, Span<const bp_argument> given, const bp_run_options& options);

  struct Input {
    const Port* port;
    ValueId id;
    const bp_argument* argument;                       ///< Null for an optional that is left out.
    std::vector<const bp_argument*> later_items = {};  ///< Of a sequence.

    /// Throws BP_INVALID_ARGUMENT for a wrong type or shape.
    Held held() const;
  };

  /// See NamedAxes::blame.
  void blame_axes(const Error& error) const;

  /// In the model's order, and then those that stand in for defaults, in theirs.
  std::vector<Input> inputs;
  /// The nodes to run, and the values that are wanted of them.
  const Body* body;
  std::vector<ValueId> outputs;
  bool wants_only_tensors = true;
};

}  // namespace backplane::nn
