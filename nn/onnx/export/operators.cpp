#include "onnx/export/operators.hpp"

#include <backplane/host/builder.h>

#include <cmath>
#include <functional>

#include "onnx/tensor_proto.hpp"

namespace backplane::nn {
namespace {

/// The operators that ONNX has with the same inputs, and no attributes.
const char* plain_name(bp_op op) {
  static constexpr std::pair<bp_op, const char*> names[] = {
      {BP_OP_ABS, "Abs"},         {BP_OP_NEG, "Neg"},     {BP_OP_SIGN, "Sign"},
      {BP_OP_RELU, "Relu"},       {BP_OP_FLOOR, "Floor"}, {BP_OP_CEIL, "Ceil"},
      {BP_OP_ROUND, "Round"},     {BP_OP_SQRT, "Sqrt"},   {BP_OP_EXP, "Exp"},
      {BP_OP_LOG, "Log"},         {BP_OP_SIN, "Sin"},     {BP_OP_COS, "Cos"},
      {BP_OP_TAN, "Tan"},         {BP_OP_ASIN, "Asin"},   {BP_OP_ACOS, "Acos"},
      {BP_OP_ATAN, "Atan"},       {BP_OP_SINH, "Sinh"},   {BP_OP_COSH, "Cosh"},
      {BP_OP_TANH, "Tanh"},       {BP_OP_ASINH, "Asinh"}, {BP_OP_ACOSH, "Acosh"},
      {BP_OP_ATANH, "Atanh"},     {BP_OP_ERF, "Erf"},     {BP_OP_GELU, "Gelu"},
      {BP_OP_SIGMOID, "Sigmoid"}, {BP_OP_NOT, "Not"},     {BP_OP_ADD, "Add"},
      {BP_OP_SUB, "Sub"},         {BP_OP_MUL, "Mul"},     {BP_OP_DIV, "Div"},
      {BP_OP_POW, "Pow"},         {BP_OP_MAX, "Max"},     {BP_OP_MIN, "Min"},
      {BP_OP_EQUAL, "Equal"},     {BP_OP_LESS, "Less"},   {BP_OP_AND, "And"},
      {BP_OP_SELECT, "Where"},    {BP_OP_OR, "Or"},       {BP_OP_LESS_EQUAL, "LessOrEqual"}};
  for (const auto& [known, name] : names) {
    if (known == op) return name;
  }
  return nullptr;
}

class OperatorWriter {
 public:
  using Names = OnnxBuilder::Names;
  using Attributes = OnnxBuilder::Attributes;

  explicit OperatorWriter(const ExportContext& context)
      : context_(context), file_(context.file), node_(context.traces[0]), x_(context.inputs) {}

  Names write() {
    if (node_.op() == BP_OP_GELU && file_.opset() < 20) return {spelled_out_gelu()};
    if (const char* name = plain_name(node_.op())) return {file_.add(name, x_)};
    if (node_.op() != BP_OP_TOP_K) return {one_output()};
    const Names outputs{file_.fresh_name(), file_.fresh_name()};
    file_.node("TopK", {x_[0], file_.integers({node_.integer(BP_ATTR_COUNT)})}, outputs,
               {axis(), {"largest", node_.integer(BP_ATTR_LARGEST)}});
    return outputs;
  }

 private:
  std::string one_output() {
    switch (node_.op()) {
      case BP_OP_EXPM1: return file_.add("Sub", {file_.add("Exp", x_), number(1)});
      case BP_OP_LOG1P: return file_.add("Log", {file_.add("Add", {x_[0], number(1)})});
      case BP_OP_GELU_TANH: return file_.add("Gelu", x_, {{"approximate", "tanh"}});
      case BP_OP_CAST: return file_.add("Cast", x_, {{"to", element_to_onnx(element())}});
      case BP_OP_REM: return file_.add("Mod", x_, {{"fmod", 1}});
      case BP_OP_FILL: return fill();
      case BP_OP_IOTA: return iota();
      case BP_OP_RESHAPE: return reshape();
      case BP_OP_TRANSPOSE: return file_.add("Transpose", x_, {{"perm", list(BP_ATTR_AXES)}});
      case BP_OP_BROADCAST: return file_.add("Expand", {x_[0], output_shape()});
      case BP_OP_SLICE: return slice();
      case BP_OP_CONCAT: return file_.add("Concat", x_, {axis()});
      case BP_OP_PAD: return pad();
      case BP_OP_GATHER: return file_.add("Gather", x_, {axis()});
      case BP_OP_GATHER_ELEMENTS: return file_.add("GatherElements", x_, {axis()});
      case BP_OP_SCATTER_ELEMENTS: return scatter();
      case BP_OP_REDUCE_SUM: return reduce("ReduceSum");
      case BP_OP_REDUCE_MEAN: return reduce("ReduceMean");
      case BP_OP_REDUCE_PROD: return reduce("ReduceProd");
      case BP_OP_REDUCE_MAX: return reduce("ReduceMax");
      case BP_OP_REDUCE_MIN: return reduce("ReduceMin");
      case BP_OP_CUMSUM:
        return file_.add("CumSum", {x_[0], file_.scalar(BP_I64, node_.integer(BP_ATTR_AXIS))});
      case BP_OP_MATMUL: return matmul();
      case BP_OP_CONV: return file_.add("Conv", x_, geometry({groups()}));
      case BP_OP_CONV_INPUT_GRAD: return transposed_conv();
      case BP_OP_MAX_POOL: return file_.add("MaxPool", x_, geometry({window()}));
      case BP_OP_AVG_POOL:
        return file_.add(
            "AveragePool", x_,
            geometry({window(), {"count_include_pad", node_.integer(BP_ATTR_COUNT_PADS)}}));
      case BP_OP_SOFTMAX: return softmax("Softmax");
      case BP_OP_LOG_SOFTMAX: return softmax("LogSoftmax");
      case BP_OP_LAYER_NORM: return layer_norm();
      case BP_OP_RMS_NORM: return rms_norm(x_[0]);
      case BP_OP_ATTENTION: return attention();
      default: refuse("");
    }
  }

  [[noreturn]] void refuse(const char* kind) const {
    fail(BP_UNSUPPORTED, "the operator ", bp_op_name(node_.op()), kind,
         " cannot be written as ONNX; a checkpoint still saves the weights");
  }

  bp_element element() const { return node_.output_type().element; }
  Shape list(bp_attr key) const { return node_.ints(key); }
  std::string number(double value) { return file_.scalar(element(), value); }
  OnnxBuilder::Attribute axis() const { return {"axis", node_.integer(BP_ATTR_AXIS)}; }
  OnnxBuilder::Attribute groups() const { return {"group", node_.integer(BP_ATTR_GROUPS)}; }
  OnnxBuilder::Attribute window() const { return {"kernel_shape", list(BP_ATTR_WINDOW)}; }
  Attributes geometry(Attributes more) const {
    more.insert(more.end(), {{"strides", list(BP_ATTR_STRIDES)}, {"pads", list(BP_ATTR_PADS)}});
    const Shape dilations = list(BP_ATTR_DILATIONS);
    if (product(dilations) != 1) more.push_back({"dilations", dilations});
    return more;
  }

  /// An int64 vector that is a linear function of the batch size.
  std::string following_batch(const std::function<Shape(NodeView)>& numbers_of) {
    const Shape first = numbers_of(context_.traces[0]);
    const Shape second = numbers_of(context_.traces[1]);
    const Shape third = numbers_of(context_.traces[2]);
    if (first == second && first == third) return file_.integers(first);
    Shape slope = first;
    Shape offset = first;
    for (std::size_t i = 0; i < first.size(); ++i) {
      slope[i] = (second[i] - first[i]) / (probe_batches[1] - probe_batches[0]);
      offset[i] = first[i] - slope[i] * probe_batches[0];
      if (second[i] != offset[i] + slope[i] * probe_batches[1] ||
          third[i] != offset[i] + slope[i] * probe_batches[2]) {
        throw BatchIsFixed();
      }
    }
    const std::string batch =
        file_.add("Gather", {file_.add("Shape", {context_.batch_source}), file_.integers({0})});
    return file_.add("Add",
                     {file_.add("Mul", {batch, file_.integers(slope)}), file_.integers(offset)});
  }

  std::string output_shape() {
    return following_batch([](NodeView node) { return node.output_type().shape; });
  }

  std::string fill() {
    const std::string value = is_float(element())
                                  ? number(node_.real(BP_ATTR_VALUE))
                                  : file_.scalar(element(), node_.integer(BP_ATTR_VALUE));
    return node_.output_type().rank() == 0 ? value : file_.add("Expand", {value, output_shape()});
  }

  /// 0, 1, ... up to an int64[1], along an axis that has `after` more axes after it.
  std::string count_to(const std::string& limit, std::size_t after) {
    const std::string range = file_.add(
        "Range",
        {file_.scalar(BP_I64, 0.0), file_.add("Squeeze", {limit}), file_.scalar(BP_I64, 1.0)});
    Shape shape = Shape::filled(after + 1, 1);
    shape[0] = -1;
    return file_.add("Reshape", {range, file_.integers(shape)});
  }

  std::string iota() {
    const auto along = static_cast<std::size_t>(node_.integer(BP_ATTR_AXIS));
    const std::string limit =
        following_batch([along](NodeView node) { return Shape{node.output_type().shape[along]}; });
    return file_.add("Expand",
                     {count_to(limit, node_.output_type().rank() - along - 1), output_shape()});
  }

  std::string reshape() {
    Shape shape = node_.output_type().shape;
    int varying = 0;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (shape[i] == context_.traces[1].output_type().shape[i] &&
          shape[i] == context_.traces[2].output_type().shape[i]) {
        continue;
      }
      shape[i] = -1;
      ++varying;
    }
    Attributes attributes;
    if (file_.opset() >= 14) attributes.push_back({"allowzero", varying != 1});
    return file_.add("Reshape", {x_[0], varying > 1 ? output_shape() : file_.integers(shape)},
                     attributes);
  }

  std::string slice() {
    const auto ends = [](NodeView node) {
      Shape end = node.ints(BP_ATTR_STARTS);
      for (std::size_t i = 0; i < end.size(); ++i) {
        end[i] += node.output_type().shape[i] * node.ints(BP_ATTR_STRIDES)[i];
        // A negative end would count from the back.
        if (end[i] < 0) end[i] = -(std::int64_t{1} << 60);
      }
      return end;
    };
    Shape axes;
    while (axes.size() < node_.output_type().rank()) axes.push_back(std::ssize(axes));
    return file_.add(
        "Slice",
        {x_[0], following_batch([](NodeView node) { return node.ints(BP_ATTR_STARTS); }),
         following_batch(ends), file_.integers(axes), file_.integers(list(BP_ATTR_STRIDES))});
  }

  std::string pad() {
    if (product(list(BP_ATTR_STRIDES)) != 1) refuse(" with strides");
    const auto after = [](NodeView node) {
      Shape rest = node.output_type().shape;
      for (std::size_t i = 0; i < rest.size(); ++i) {
        rest[i] -= node.ints(BP_ATTR_STARTS)[i] + node.input_type(0).shape[i];
      }
      return rest;
    };
    const std::string before =
        following_batch([](NodeView node) { return node.ints(BP_ATTR_STARTS); });
    return file_.add(
        "Pad",
        {x_[0], file_.add("Concat", {before, following_batch(after)}, {{"axis", 0}}), x_[1]});
  }

  std::string scatter() {
    static constexpr const char* reductions[] = {"none", "add", "mul", "max", "min"};
    return file_.add("ScatterElements", x_,
                     {axis(), {"reduction", reductions[node_.integer(BP_ATTR_COMBINE)]}});
  }

  std::string reduce(const char* name) {
    const Shape axes = list(BP_ATTR_AXES);
    return axes.empty() ? x_[0] : reduce(name, x_[0], axes);
  }

  std::string reduce(const char* name, const std::string& x, const Shape& axes) {
    const bool takes_tensor = file_.opset() >= (std::string_view(name) == "ReduceSum" ? 13 : 18);
    return takes_tensor ? file_.add(name, {x, file_.integers(axes)})
                        : file_.add(name, {x}, {{"axes", axes}});
  }

  std::int64_t last_axis() const { return std::ssize(node_.output_type().shape) - 1; }

  std::string softmax(const char* name) {
    if (file_.opset() < 13 && node_.integer(BP_ATTR_AXIS) != last_axis()) {
      refuse(" along an inner axis, before opset 13,");
    }
    return file_.add(name, x_, {axis()});
  }

  std::string spelled_out_gelu() {
    const std::string curve = file_.add("Erf", {file_.add("Div", {x_[0], number(std::sqrt(2))})});
    const std::string gated = file_.add("Mul", {x_[0], file_.add("Add", {curve, number(1)})});
    return file_.add("Mul", {gated, number(0.5)});
  }

  std::string swapped(std::size_t input) {
    Shape axes;
    while (axes.size() < node_.input_type(input).rank()) axes.push_back(std::ssize(axes));
    std::swap(axes[axes.size() - 2], axes[axes.size() - 1]);
    return file_.add("Transpose", {x_[input]}, {{"perm", axes}});
  }

  std::string matmul() {
    const bool a = node_.flag(BP_ATTR_TRANSPOSE_A);
    const bool b = node_.flag(BP_ATTR_TRANSPOSE_B);
    if (node_.output_type().rank() == 2 && is_float(element()) && file_.opset() >= 11) {
      return file_.add("Gemm", x_, {{"transA", a}, {"transB", b}});
    }
    return file_.add("MatMul", {a ? swapped(0) : x_[0], b ? swapped(1) : x_[1]});
  }

  std::string transposed_conv() {
    const Shape pads = list(BP_ATTR_PADS);
    Shape extra = list(BP_ATTR_STRIDES);
    for (std::size_t i = 0; i < extra.size(); ++i) {
      const std::int64_t reach =
          (node_.input_type(1).shape[i + 2] - 1) * list(BP_ATTR_DILATIONS)[i];
      const std::int64_t covered = (node_.input_type(0).shape[i + 2] - 1) * extra[i] + reach + 1;
      extra[i] = node_.output_type().shape[i + 2] + pads[i] + pads[i + extra.size()] - covered;
    }
    return file_.add("ConvTranspose", x_, geometry({groups(), {"output_padding", extra}}));
  }

  std::string layer_norm() {
    if (file_.opset() < 17) {
      const std::string y =
          rms_norm(file_.add("Sub", {x_[0], reduce("ReduceMean", x_[0], {last_axis()})}));
      return x_.size() > 2 ? file_.add("Add", {y, x_[2]}) : y;
    }
    Names inputs = x_;
    if (inputs.size() == 1) {
      inputs.push_back(
          file_.add("Expand", {number(1), file_.integers({node_.output_type().shape.back()})}));
    }
    return file_.add("LayerNormalization", inputs,
                     {{"epsilon", static_cast<float>(node_.real(BP_ATTR_EPSILON))}});
  }

  std::string rms_norm(const std::string& x) {
    const std::string power = reduce("ReduceMean", file_.add("Mul", {x, x}), {last_axis()});
    const std::string root =
        file_.add("Sqrt", {file_.add("Add", {power, number(node_.real(BP_ATTR_EPSILON))})});
    const std::string y = file_.add("Div", {x, root});
    return x_.size() > 1 ? file_.add("Mul", {y, x_[1]}) : y;
  }

  std::string attention() {
    std::string scores = file_.add(
        "Mul", {file_.add("MatMul", {x_[0], swapped(1)}), number(node_.real(BP_ATTR_SCALE))});
    if (x_.size() > 3) scores = file_.add("Add", {scores, x_[3]});
    if (node_.flag(BP_ATTR_CAUSAL)) {
      const auto tokens = [this](std::size_t input) {
        return following_batch(
            [=](NodeView node) { return Shape{node.input_type(input).shape[2]}; });
      };
      const std::string is_ahead =
          file_.add("Less", {count_to(tokens(0), 1), count_to(tokens(1), 0)});
      scores = file_.add("Where", {is_ahead, number(-HUGE_VAL), scores});
    }
    std::string weights = file_.add("Softmax", {scores}, {{"axis", last_axis()}});
    if (x_.size() > 3) {
      const std::string best = reduce("ReduceMax", scores, {last_axis()});
      weights =
          file_.add("Where", {file_.add("Equal", {best, number(-HUGE_VAL)}), number(0), weights});
    }
    return file_.add("MatMul", {weights, x_[2]});
  }

  const ExportContext& context_;
  OnnxBuilder& file_;
  NodeView node_;
  const Names& x_;
};

}  // namespace

OnnxBuilder::Names write_operator(const ExportContext& context) {
  return OperatorWriter(context).write();
}

}  // namespace backplane::nn
