// Turns a graph into steps. A backend derives from Planner, and supplies its kernels, the layouts
// that they prefer, and what each can absorb. Nothing here touches a device.
#pragma once

#include <backplane/kit/plan/builder.hpp>
#include <backplane/kit/plan/chains.hpp>
#include <backplane/kit/plan/epilogue.hpp>
#include <unordered_map>

namespace backplane::kit {

class Planner : public ProgramBuilder, public Dataflow {
 public:
  Planner(GraphView source, Span<Constant* const> constants, const MemoryTraits& memory,
          const ChainTraits& chains)
      : ProgramBuilder(source, memory), Dataflow(source), chains_(*this, chains) {
    for (std::uint32_t i = 0; i < source.inputs().size(); ++i) {
      const TensorType type = source.type(source.inputs()[i]);
      define(source.inputs()[i], {Layout::dense(type.element, type.shape), i});
    }
    for (std::size_t i = 0; i < constants.size(); ++i) {
      const std::uint32_t tensor = source.constants()[i];
      define(tensor, add_constant(source.type(tensor), *constants[i]));
    }
  }

  /// Whether the planner deals with the operator, by views, numbers or `copy`.
  static bool needs_no_kernel(bp_op op) {
    return is_view(op) || op == BP_OP_FILL || op == BP_OP_CONCAT || op == BP_OP_PAD;
  }

  /// Call it on each node in order, and then finish(results()).
  void visit(NodeView node) {
    if (is_done(node.index()) || chains_.is_deferred(node.index())) return;
    attribute_to(node.index());
    if (chains_.takes(node.op())) return lower_chain(chains_.take(node));
    mark_done(node.index());
    lower(node);
  }
  std::vector<View> results() {
    std::vector<View> views;
    for (std::uint32_t i = 0; i < graph().output_count(); ++i) {
      views.push_back(view(graph().output(i).tensor));
    }
    return views;
  }

  /// A number takes no memory until it is asked for here.
  View view(std::uint32_t tensor) {
    if (!known(tensor)) {
      const TensorType type = graph().type(tensor);
      define(tensor, splat(type.element, number(tensor).value()).broadcast(type.shape));
    }
    return known(tensor);
  }
  /// Absent for an optional input that is left out.
  View operand(NodeView node, std::size_t position) {
    return position < node.inputs().size() ? view(node.inputs()[position]) : View{};
  }
  const ChainFinder& chains() const { return chains_; }

  /// How a chain's results should lie: as the first of its largest operands that is no constant.
  Order order_of(const Chain& chain) const {
    View largest;
    for (const Expr& value : chain.values) {
      const View& leaf = known(value.tensor);
      if (value.op != 0 || number(value.tensor) || is_constant(leaf)) continue;
      if (!largest || leaf.distinct_count() > largest.distinct_count()) largest = leaf;
    }
    return largest ? largest.broadcast(chain.shape).order() : row_major(chain.shape.size());
  }

  /// Memory for a tensor whose kernel can write any strides in that order. If only a concatenation
  /// reads the tensor, this is its part of that one's result, which saves a copy. It may add steps.
  /// With `may_share` that holds for the last such reader of several, and the others meet strides.
  View allocate_strided(std::uint32_t tensor, bp_element element, const Order& order,
                        bool may_share = false) {
    std::optional<NodeView> reader = sole_reader(tensor);
    for (const std::uint32_t index : readers(tensor)) {
      if (may_share && !is_output(tensor) && graph().node(index).op() == BP_OP_CONCAT)
        reader = graph().node(index);
    }
    if (!reader || reader->op() != BP_OP_CONCAT || !can_host(*reader, tensor, element, order)) {
      return allocate(element, graph().type(tensor).shape, order);
    }
    Concatenation& result = concatenations_[reader->index()];
    if (!result.whole) result = allocate_whole(*reader, element, order);
    // Copies that came after the last part's kernel would have to wait for it.
    const TensorIds parts = reader->inputs();
    if (std::count_if(parts.begin(), parts.end(), [&](auto part) { return !is_ready(part); }) ==
        1) {
      copy_ready_parts(*reader, result);
    }
    return result.places[std::find(parts.begin(), parts.end(), tensor) - parts.begin()];
  }

  /// Lowers a CONCAT, and copies the parts that are not yet in their places. If a later one starts
  /// with the same parts, as in a DenseNet, this one's result is the start of that one's.
  void concatenate(NodeView node, bp_element element, const Order& order) {
    const auto suits = [&](NodeView concat) {
      const View& whole = concatenations_[concat.index()].whole;
      return whole.element == element && whole.is_dense(order);
    };
    NodeView host = suits(node) || is_output(node.outputs()[0]) ? node : last_extension(node);
    if (concatenations_[host.index()].whole && !suits(host)) host = node;
    Concatenation& result = concatenations_[host.index()];
    if (!suits(host)) result = allocate_whole(host, element, order);
    copy_ready_parts(node, result);
    const auto axis = static_cast<std::size_t>(node.integer(BP_ATTR_AXIS));
    define(node.outputs()[0], result.whole.narrowed(axis, 0, node.output_type().shape[axis]));
  }
  /// Row-major memory with the values of a node's first input, for a kernel that changes only some
  /// of them. It is that input itself if the result replaces it and no other node reads it.
  View modifiable(NodeView node, bp_element element) {
    const std::uint32_t old = node.inputs()[0];
    const bool is_alone =
        sole_reader(old) && std::count(node.inputs().begin(), node.inputs().end(), old) == 1;
    for (std::uint32_t i = 0; is_alone && i < graph().output_count(); ++i) {
      const bp_output& output = graph().output(i);
      if (output.tensor == node.outputs()[0] && output.replaces != BP_NONE &&
          graph().inputs()[output.replaces] == old) {
        return bound_output(i);
      }
    }
    const View result = allocate(element, node.output_type().shape);
    copy(view(old), result);
    return result;
  }
  /// The first of a node's largest inputs, whose layout is the cheapest for its result to follow.
  View largest_operand(NodeView node) {
    std::size_t best = 0;
    for (std::size_t i = 1; i < node.inputs().size(); ++i) {
      if (node.input_type(i).count() > node.input_type(best).count()) best = i;
    }
    return operand(node, best);
  }

  /// Marks the epilogue's nodes done, and defines its result, which has that tensor's shape.
  void define_fused(const Epilogue& epilogue, const View& result) {
    for (const std::uint32_t node : epilogue.nodes) mark_done(node);
    define(epilogue.result, result);
  }

 protected:
  /// Adds the steps of a node that is not elementwise, and defines its outputs. An override passes
  /// on to this one those that need no kernel. Of the views, only a RESHAPE that has to move its
  /// elements comes here.
  virtual void lower(NodeView node) {
    const Shape shape = node.output_type().shape;
    const View x = largest_operand(node);
    if (node.op() == BP_OP_CONCAT) return concatenate(node, x.element, x.order());
    if (node.op() == BP_OP_RESHAPE) {
      return define(node.outputs()[0], arranged(x, row_major(x.rank())).reshaped(shape).value());
    }
    if (node.op() != BP_OP_PAD)
      fail(BP_UNSUPPORTED, "the plugin has no kernel for operator ", node.op());
    const View y = allocate(x.element, shape, x.order());
    copy(operand(node, 1).broadcast(shape), y);
    copy(x, y.sliced(node.ints(BP_ATTR_STARTS), x.shape, node.ints(BP_ATTR_STRIDES)));
    define(node.outputs()[0], y);
  }
  /// Adds the steps of a chain, and defines its results.
  virtual void lower_chain(const Chain& chain) = 0;
  /// A scalar in memory.
  virtual View splat(bp_element element, Number value) = 0;
  /// What `splat` is for kernels that read host memory.
  View add_host_scalar(bp_element element, Number value) {
    return visit_element(element, [&](auto zero) {
      using T = decltype(zero);
      const auto cell = std::make_shared<T>(value.as<T>());
      return add_constant(Layout::dense(element, {}), reinterpret_cast<std::byte*>(cell.get()),
                          cell);
    });
  }

 private:
  struct Concatenation {
    View whole;
    std::vector<View> places = {};  ///< Of the parts.
    std::vector<bool> is_copied = {};
  };

  Concatenation allocate_whole(NodeView concat, bp_element element, const Order& order) {
    Concatenation result{allocate(element, concat.output_type().shape, order)};
    const auto axis = static_cast<std::size_t>(concat.integer(BP_ATTR_AXIS));
    std::int64_t start = 0;
    for (const std::uint32_t part : concat.inputs()) {
      result.places.push_back(result.whole.narrowed(axis, start, graph().type(part).shape[axis]));
      start += result.places.back().shape[axis];
    }
    result.is_copied.resize(result.places.size());
    return result;
  }

  /// The last CONCAT whose parts start with this one's, along the same axis. It may be this one.
  NodeView last_extension(NodeView concat) const {
    const TensorIds parts = concat.inputs();
    for (const std::uint32_t* reader = readers(parts[0]).end();;) {
      const NodeView other = graph().node(*--reader);
      if (other.op() == BP_OP_CONCAT &&
          other.integer(BP_ATTR_AXIS) == concat.integer(BP_ATTR_AXIS) &&
          other.inputs().size() >= parts.size() &&
          std::equal(parts.begin(), parts.end(), other.inputs().begin())) {
        return other;
      }
    }
  }

  void copy_ready_parts(NodeView concat, Concatenation& result) {
    for (std::size_t i = 0; i < concat.inputs().size(); ++i) {
      const std::uint32_t part = concat.inputs()[i];
      if (result.is_copied[i] || !is_ready(part) || known(part) == result.places[i]) continue;
      copy(view(part), result.places[i]);
      result.is_copied[i] = true;
    }
  }

  /// Whether, from what is known so far, the result will have that type and order.
  bool can_host(NodeView concat, std::uint32_t tensor, bp_element element, const Order& order) {
    const Layout wanted = Layout::dense(element, concat.output_type().shape, order);
    const View& whole = concatenations_[concat.index()].whole;
    if (whole) return whole.element == element && whole.is_laid_out_as(wanted);
    if (is_output(concat.outputs()[0]) && !wanted.is_dense(row_major(wanted.rank()))) return false;
    return std::all_of(concat.inputs().begin(), concat.inputs().end(), [&](std::uint32_t other) {
      const View& part = known(other);
      return !part || (part.element == element && (part.count() < graph().type(tensor).count() ||
                                                   wanted.is_dense(part.order())));
    });
  }

  ChainFinder chains_;
  std::unordered_map<std::uint32_t, Concatenation> concatenations_;
};

}  // namespace backplane::kit
