// What PyTorch's exporters record about where a model's initializers came from. Their constant
// folding renames parameters, and they store equal ones once, so names alone do not say.
#pragma once

#include <backplane/abi/tensor_type.hpp>
#include <map>
#include <string>
#include <string_view>

namespace backplane::train {

struct Origin {
  enum Kind {
    unknown,
    parameter,
    folded,   ///< Computed from a parameter, as its transpose is.
    constant  ///< A buffer, or computed from no parameter.
  };
  Kind kind = unknown;
  std::string parameter_name;  ///< As in PyTorch; empty if there is none, as for a new head's.
};

/// The ValueInfoProto by which a file says that one of its initializers is a parameter.
std::string declare_parameter(const std::string& name, const Shape& shape);

class Provenance {
 public:
  /// Takes the fields of a GraphProto.
  explicit Provenance(std::string_view graph);

  bool has_parameters() const { return !parameters_.empty(); }
  Origin of(std::string_view initializer) const;

  /// The parameter that a node was given where it now reads the initializer, which may be an equal
  /// one's. Empty if the node does not say.
  std::string parameter_read(std::string_view node, std::string_view initializer) const;

 private:
  void read_signature(std::string_view text);
  void read_declaration(std::string_view value_info);
  void read_folding(std::string_view value_info);
  void read_module_path(std::string_view node);

  std::map<std::string, Origin, std::less<>> origins_;
  /// By the names that they have in the traced program, such as p_head_weight.
  std::map<std::string, std::string, std::less<>> parameters_;
};

}  // namespace backplane::train
