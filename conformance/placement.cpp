#include "conformance/placement.hpp"

#include "conformance/compare.hpp"
#include "platform/guarded_pages.hpp"

namespace backplane::conformance {
namespace {

/// The compiler would drop a plain memset of memory that is about to be freed.
void wipe(Bytes& bytes) {
  void* (*const volatile fill)(void*, int, std::size_t) = std::memset;
  if (!bytes.empty()) fill(bytes.data(), 0, bytes.size());
}

using core::page_size;
using reference::Bytes;

constexpr std::size_t guard_bytes = 512;

/// Whole pages of host memory, followed by one that faults.
Buffer borrow_fenced(const Device& device, std::size_t bytes) {
  const std::shared_ptr<void> pages = core::map_with_guard_page(bytes);
  return device.borrow(pages.get(), bytes, pages);
}

/// The operands of the node that makes a tensor, if it is elementwise.
std::vector<const Tensor*> elementwise_operands(const Problem& problem, std::uint32_t id,
                                                const std::vector<Tensor>& solution) {
  const bp_graph data = problem.graph.data();
  const GraphView graph(data);
  if (graph.tensor(id).producer == BP_NONE) return {};
  const NodeView node = graph.node(graph.tensor(id).producer);
  if (bp_op_is_elementwise(node.op()) == 0) return {};
  std::vector<const Tensor*> operands;
  for (const std::uint32_t input : node.inputs()) operands.push_back(&solution[input]);
  return operands;
}

}  // namespace

std::vector<Constant> create_constants(const Device& device, const Problem& problem) {
  std::vector<Constant> constants;
  for (const Tensor& tensor : problem.constants) {
    Bytes bytes = reference::encode(tensor);
    constants.push_back(device.constant(tensor.type, bytes.data(), bytes.size()));
    wipe(bytes);
  }
  return constants;
}

Plan prepare(const Queue& queue, const Problem& problem, const std::vector<Constant>& constants) {
  return queue.prepare(problem.graph, std::vector<bp_constant>(constants.begin(), constants.end()));
}

Placement::Placement(const Device& device, const Problem& problem,
                     const std::vector<Tensor>& solution, Layout layout)
    : problem_(problem), solution_(solution) {
  const bp_graph data = problem.graph.data();
  const GraphView graph(data);
  for (const std::uint32_t id : graph.inputs()) {
    Slot& slot = slots_.emplace_back(place(device, graph.type(id), layout));
    slot.input = id;
    slot.given = reference::encode(solution[id]);
    inputs_.push_back(slot.buffer.at(slot.offset));
  }
  for (std::uint32_t i = 0; i < graph.output_count(); ++i) {
    const auto [id, replaces] = graph.output(i);
    Slot& slot = replaces != BP_NONE ? slots_[replaces]
                                     : slots_.emplace_back(place(device, graph.type(id), layout));
    slot.output = id;
    outputs_.push_back(slot.buffer.at(slot.offset));
  }
}

Placement::Slot Placement::place(const Device& device, const TensorType& type, Layout layout) {
  const std::size_t bytes = type.bytes();
  if (layout == Layout::fenced) {
    const std::size_t capacity = (bytes / page_size() + 1) * page_size();
    return {borrow_fenced(device, capacity), capacity - bytes, bytes, capacity};
  }
  const std::size_t offset =
      guard_bytes + (layout == Layout::unaligned ? bp_element_size(type.element) : 0);
  const std::size_t capacity = offset + bytes + guard_bytes;
  return {device.allocate(capacity), offset, bytes, capacity};
}

void Placement::load(const Queue& queue, std::byte poison) {
  poison_ = poison;
  for (const Slot& slot : slots_) {
    Bytes image(slot.capacity, poison);
    std::ranges::copy(slot.given, image.data() + slot.offset);
    queue.write(slot.buffer, image);
    wipe(image);
  }
}

void Placement::load_zeros(const Queue& queue) const {
  for (const Slot& slot : slots_) queue.write(slot.buffer, Bytes(slot.capacity));
}

void Placement::verify(const Queue& queue) const {
  // In the graph's order, so that the first complaint is the one nearest to the cause.
  std::vector<const Slot*> order;
  for (const Slot& slot : slots_) order.push_back(&slot);
  std::ranges::stable_sort(order, {}, &Slot::output);
  for (const Slot* slot : order) {
    const std::string complaint = inspect(*slot, queue.read<std::byte>(slot->buffer));
    if (complaint.empty()) continue;
    const bool is_output = slot->output != BP_NONE;
    fail(BP_FAILED, is_output ? "output %" : "input %", is_output ? slot->output : slot->input,
         ": ", complaint);
  }
}

std::string Placement::inspect(const Slot& slot, const Bytes& found) const {
  const std::size_t end = slot.offset + slot.bytes;
  for (std::size_t i = 0; i < slot.offset; ++i) {
    if (found[i] != poison_) {
      return concat("a guard byte ", slot.offset - i, " before its start was overwritten");
    }
  }
  for (std::size_t i = slot.capacity; i > end; --i) {
    if (found[i - 1] != poison_) {
      return concat("guard bytes up to ", i - end, " past its end were overwritten");
    }
  }
  const std::byte* tensor = found.data() + slot.offset;
  if (slot.output == BP_NONE) {
    return std::equal(slot.given.begin(), slot.given.end(), tensor) ? "" : "the run changed it";
  }
  return compare(
      solution_[slot.output], tensor,
      {problem_.may_spread, poison_, elementwise_operands(problem_, slot.output, solution_)});
}

}  // namespace backplane::conformance
