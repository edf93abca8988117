// Chains of elementwise nodes, each as one kernel, but for the long functions in it.
#include "lower/lowering.hpp"

namespace backplane::vulkan {
namespace {

bool keeps_range(const Lowering& lowering, NodeView node) {
  constexpr bp_op bounded[] = {BP_OP_ABS,  BP_OP_NEG,        BP_OP_RELU,  BP_OP_TANH,
                               BP_OP_ERF,  BP_OP_SIGMOID,    BP_OP_GELU,  BP_OP_GELU_TANH,
                               BP_OP_ADD,  BP_OP_SUB,        BP_OP_MAX,   BP_OP_MIN,
                               BP_OP_LESS, BP_OP_LESS_EQUAL, BP_OP_SELECT};
  if (node.op() == BP_OP_MUL) return node.inputs()[0] != node.inputs()[1];
  if (node.op() == BP_OP_DIV)
    return std::abs(lowering.number(node.inputs()[1]).value_or(Number{}).real) >= 1;
  return std::ranges::find(bounded, node.op()) != std::end(bounded);
}

bool chain_fits_f16(const Lowering& lowering, const kit::Chain& chain) {
  bool reads_narrowed = false;
  for (const auto& [tensor, op, operands, is_result] : chain.values) {
    if (op != 0 ? !keeps_range(lowering, lowering.producer(tensor)) : !lowering.fits_f16(tensor))
      return false;
    reads_narrowed |= !lowering.number(tensor) && lowering.is_narrowed(lowering.known(tensor));
  }
  return reads_narrowed;
}

/// Cuts a chain into kernels. A value that needs one to itself goes through memory, as do its
/// operands.
class ChainWriter {
 public:
  ChainWriter(Lowering& lowering, const kit::Chain& chain, const Shape& shape, const Order& order)
      : lowering_(lowering),
        chain_(chain),
        shape_(shape),
        order_(order),
        in_memory_(chain.values.size()) {
    for (std::size_t i = 0; i < chain.values.size(); ++i) {
      const kit::Expr& value = chain.values[i];
      if (value.op != 0 || lowering.number(value.tensor)) continue;
      in_memory_[i] = lowering.known(value.tensor).broadcast(chain.shape);
      in_memory_[i].shape = shape;
    }
  }

  /// `root` is a place in the chain.
  void write(std::size_t root, const View& y) {
    Kernel kernel{{is_widening(root) ? bp_element{BP_F64} : chain_.element}, root};
    add(kernel, root);
    lowering_.emit("elementwise", kernel.code, y);
  }

 private:
  struct Kernel {
    FusedElementwise code;
    std::size_t root;
    std::unordered_map<std::size_t, std::uint32_t> numbers = {};  ///< By place in the chain.
  };

  bp_element type_of(std::size_t place) const {
    return lowering_.graph().type(chain_.values[place].tensor).element;
  }
  /// Only the float64 shaders can store that type.
  bool is_widening(std::size_t place) const {
    return type_of(place) == BP_F64 && chain_.element != BP_F64;
  }

  bp_op op_of(std::size_t place) const {
    const kit::Expr& value = chain_.values[place];
    if (value.op != BP_OP_POW) return value.op;
    const std::optional<Number>& exponent =
        lowering_.number(chain_.values[value.operands[1]].tensor);
    return exponent && exponent->real == 2 ? bp_op{BP_OP_MUL} : value.op;
  }
  bool stands_alone(std::size_t place) const {
    return is_long_function(op_of(place), chain_.element) || is_widening(place);
  }

  std::uint32_t add(Kernel& kernel, std::size_t place) {
    if (const auto found = kernel.numbers.find(place); found != kernel.numbers.end())
      return found->second;
    const kit::Expr& value = chain_.values[place];
    if (value.op != 0 && place != kernel.root && !in_memory_[place] &&
        (stands_alone(place) || stands_alone(kernel.root))) {
      const View temporary = lowering_.allocate(
          type_of(place) == BP_F16 ? bp_element{BP_F32} : type_of(place), shape_, order_);
      write(place, temporary);
      in_memory_[place] = temporary;
    }
    FusedElementwise& code = kernel.code;
    if (value.op == 0 || in_memory_[place]) {
      Number number = lowering_.number(value.tensor).value_or(Number{});
      if (type_of(place) == BP_U64) number.real = static_cast<double>(number.as<std::uint64_t>());
      code.leaves.push_back({in_memory_[place], number});
      return kernel.numbers[place] = static_cast<std::uint32_t>(code.leaves.size() - 1);
    }

    FusedElementwise::Expr expr{op_of(place), {}, 0};
    for (std::size_t i = 0; i < value.operands.size(); ++i) {
      expr.operands[i] = add(kernel, value.operands[expr.op == value.op ? i : 0]);
    }
    // Storing the result converts it.
    const bool wraps = !is_float(chain_.element) && type_of(place) != BP_BOOL;
    if (place != kernel.root && (value.op == BP_OP_CAST || wraps) &&
        bp_element_size(type_of(place)) < 8) {
      expr.round_to = type_of(place);
    }
    code.exprs.push_back(expr);
    return kernel.numbers[place] =
               static_cast<std::uint32_t>(max_chain_leaves + code.exprs.size() - 1);
  }

  Lowering& lowering_;
  const kit::Chain& chain_;
  Shape shape_;
  Order order_;
  std::vector<View> in_memory_;
};

}  // namespace

void Lowering::lower_chain(const kit::Chain& chain) {
  const std::uint32_t tensor = chain.values.back().tensor;
  const bp_element element = stored(tensor, chain_fits_f16(*this, chain));
  const View& first = known(chain.values[0].tensor);
  // A cast between tensors that are both stored in float16 has nothing to do.
  if (chain.values.size() == 2 && chain.values[1].op == BP_OP_CAST && element == BP_F16 &&
      first.element == element) {
    return define(tensor, first);
  }

  // An axis along which no leaf varies is computed once.
  Shape shape = is_output(tensor) ? chain.shape : Shape::filled(chain.shape.size(), 1);
  for (const kit::Expr& value : chain.values) {
    if (value.op != 0 || number(value.tensor)) continue;
    const View leaf = known(value.tensor).broadcast(chain.shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (leaf.varies_along(axis)) shape[axis] = chain.shape[axis];
    }
  }
  const bool is_only_reshaped = std::ranges::all_of(readers(tensor), [&](std::uint32_t node) {
    return graph().node(node).op() == BP_OP_RESHAPE;
  });
  const Order order =
      order_for(tensor, is_only_reshaped ? row_major(shape.size()) : order_of(chain));
  const View y =
      shape == chain.shape ? place(tensor, element, order) : allocate(element, shape, order);
  ChainWriter(*this, chain, shape, order).write(chain.values.size() - 1, y);
  define(tensor, y.broadcast(chain.shape));
}

}  // namespace backplane::vulkan
