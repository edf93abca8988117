#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/network.hpp"

namespace backplane::nn {

/// By default a file of its own. Otherwise its nodes are meant to join another model's.
struct ExportTarget {
  std::int64_t opset = 20;
  std::string prefix = {};              ///< Of each new name.
  std::string input = {};               ///< The name of the first input, if it has one already.
  std::vector<std::string> taken = {};  ///< Names to avoid.
};

/// Puts together an ONNX file. Values go by name.
class OnnxBuilder {
 public:
  using Names = std::vector<std::string>;
  struct Attribute {
    const char* name;
    std::variant<std::int64_t, float, std::string, Shape, Tensor> value;
  };
  using Attributes = std::vector<Attribute>;

  explicit OnnxBuilder(const ExportTarget& target)
      : opset_(target.opset),
        prefix_(target.prefix),
        names_(target.taken.begin(), target.taken.end()) {}

  std::int64_t opset() const { return opset_; }

  /// The wanted name, or one like it if that is taken.
  std::string unique(std::string wanted);

  /// In a port's shape, `batch` is the dynamic batch and `unknown` any other dynamic extent.
  static constexpr std::int64_t batch = -1;
  static constexpr std::int64_t unknown = -2;
  void input(const std::string& name, const TensorType& type);
  void output(const std::string& name, const TensorType& type);
  void initializer(const std::string& name, const Tensor& tensor);

  void node(const char* type, const Names& inputs, const Names& outputs,
            const Attributes& attributes);
  /// Adds a node with one output, and names that.
  std::string add(const char* type, const Names& inputs, const Attributes& attributes = {});
  std::string fresh_name() { return unique(concat('/', ++count_)); }

  std::string constant(const Tensor& tensor) { return add("Constant", {}, {{"value", tensor}}); }
  std::string integers(Ints values);
  template <class Number>
  std::string scalar(bp_element element, Number value) {
    Tensor tensor({element, {}});
    tensor.set(0, value);
    return constant(tensor);
  }

  std::string finish();

 private:
  void port(std::uint32_t tag, const std::string& name, const TensorType& type);

  std::int64_t opset_;
  std::string prefix_;
  Network network_;
  std::set<std::string> names_;
  int count_ = 0;
};

}  // namespace backplane::nn
