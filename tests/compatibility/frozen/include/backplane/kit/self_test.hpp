// A ready-made body for Backend::self_test. It runs at every start-up, so it is tiny.
#pragma once

#include <backplane/abi/float16.hpp>
#include <backplane/abi/graph_storage.hpp>
#include <backplane/kit/backend.hpp>
#include <cmath>
#include <cstring>

namespace backplane::kit {
namespace detail {

/// A tensor of small whole numbers, whose sums and products are exact in every element type.
struct Sample {
  Shape shape;
  std::vector<float> values;

  explicit Sample(const Shape& extents)
      : shape(extents), values(static_cast<std::size_t>(product(extents))) {}

  static Sample scrambled(const Shape& extents, std::uint32_t state, int lowest) {
    Sample sample(extents);
    for (float& value : sample.values) {
      state = state * 1664525U + 1013904223U;
      value = static_cast<float>(lowest + static_cast<int>((state >> 16) % 3));
    }
    return sample;
  }

  std::vector<std::byte> encode(bp_element element) const {
    std::vector<std::byte> bytes(values.size() * bp_element_size(element));
    visit_element(element, [&](auto item) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        item = static_cast<decltype(item)>(values[i]);
        std::memcpy(&bytes[i * sizeof item], &item, sizeof item);
      }
    });
    return bytes;
  }
};

/// Runs one node at a time on a device, in one element type.
class SelfTest {
 public:
  SelfTest(Device& device, Queue& queue, bp_element element)
      : device_(device), queue_(queue), element_(element), lowest_(is_float(element) ? -1 : 0) {}

  void elementwise() {
    const Sample a = Sample::scrambled({37}, 1, lowest_), b = Sample::scrambled({37}, 2, lowest_);
    Sample sum(a.shape), products(a.shape), rectified(a.shape);
    for (std::size_t i = 0; i < a.values.size(); ++i) {
      sum.values[i] = a.values[i] + b.values[i];
      products.values[i] = a.values[i] * b.values[i];
      rectified.values[i] = std::max(a.values[i], 0.0F);
    }
    run("add", BP_OP_ADD, {&a, &b}, sum);
    run("mul", BP_OP_MUL, {&a, &b}, products);
    run("relu", BP_OP_RELU, {&a}, rectified);
  }

  void matrix_product() {
    constexpr std::size_t rows = 7, depth = 16, columns = 24;
    const Sample a = Sample::scrambled({rows, depth}, 3, lowest_);
    const Sample b = Sample::scrambled({depth, columns}, 4, lowest_);
    Sample y({rows, columns});
    for (std::size_t i = 0; i < y.values.size(); ++i) {
      for (std::size_t k = 0; k < depth; ++k) {
        y.values[i] += a.values[i / columns * depth + k] * b.values[k * columns + i % columns];
      }
    }
    run("matmul", BP_OP_MATMUL, {&a, &b}, y);
  }

  void convolution() {
    constexpr std::size_t channels = 8, side = 6, window = 3, out = side - window + 1;
    const Sample x = Sample::scrambled({1, channels, side, side}, 5, lowest_);
    const Sample w = Sample::scrambled({channels, channels, window, window}, 6, lowest_);
    const Sample dy = Sample::scrambled({1, channels, out, out}, 7, lowest_);
    Sample y(dy.shape), dx(x.shape), dw(w.shape);
    constexpr std::size_t filter_size = channels * window * window;
    for (std::size_t yi = 0; yi < y.values.size(); ++yi) {
      for (std::size_t tap = 0; tap < filter_size; ++tap) {
        const std::size_t row = yi / out % out + tap / window % window;
        const std::size_t xi =
            (tap / (window * window) * side + row) * side + yi % out + tap % window;
        const std::size_t wi = yi / (out * out) * filter_size + tap;
        y.values[yi] += x.values[xi] * w.values[wi];
        dx.values[xi] += dy.values[yi] * w.values[wi];
        dw.values[wi] += x.values[xi] * dy.values[yi];
      }
    }
    run("conv", BP_OP_CONV, {&x, &w}, y);
    run("conv_input_grad", BP_OP_CONV_INPUT_GRAD, {&dy, &w}, dx);
    run("conv_weight_grad", BP_OP_CONV_WEIGHT_GRAD, {&x, &dy}, dw);
  }

 private:
  using Operands = Span<const Sample* const>;

  void run(const char* kernel, bp_op op, Operands operands, const Sample& expected) {
    const GraphStorage storage = single_node(op, operands, expected.shape);
    const bp_graph graph = storage.data();
    if (!device_.decline(GraphView(graph), NodeView(graph, 0)).empty()) return;
    try {
      compare(execute(GraphView(graph), operands, expected.shape), expected);
    } catch (const Error& error) {
      fail(error.status(), kernel, " on ", element_name(element_), ": ", error.what());
    }
  }

  GraphStorage single_node(bp_op op, Operands operands, const Shape& result) const {
    GraphStorage graph;
    for (const Sample* operand : operands) graph.add_input({element_, operand->shape});
    const TensorType made{element_, result};
    graph.outputs.push_back({graph.add_node(op, graph.inputs, {made}), BP_NONE});
    const bool is_gradient = op == BP_OP_CONV_INPUT_GRAD || op == BP_OP_CONV_WEIGHT_GRAD;
    if (is_gradient) graph.set_ints(BP_ATTR_SHAPE, result);
    if (is_gradient || op == BP_OP_CONV) {
      graph.set_ints(BP_ATTR_STRIDES, {1, 1});
      graph.set_ints(BP_ATTR_PADS, {0, 0, 0, 0});
      graph.set_ints(BP_ATTR_DILATIONS, {1, 1});
      graph.set_ints(BP_ATTR_GROUPS, {1});
    } else if (op == BP_OP_MATMUL) {
      graph.set_ints(BP_ATTR_TRANSPOSE_A, {0});
      graph.set_ints(BP_ATTR_TRANSPOSE_B, {0});
    }
    return graph;
  }

  std::vector<std::byte> execute(GraphView graph, Operands operands, const Shape& shape) {
    std::vector<std::unique_ptr<Buffer>> buffers;
    const auto upload = [&](const std::vector<std::byte>& bytes) {
      buffers.push_back(device_.allocate(bytes.size()));
      const bp_plugin_binding place{reinterpret_cast<bp_plugin_buffer*>(buffers.back().get()), 0};
      finish(queue_.copy({sizeof(bp_copy), bytes.size(), place, {}, nullptr, bytes.data()}));
      return place;
    };
    std::vector<bp_plugin_binding> inputs;
    for (const Sample* operand : operands) inputs.push_back(upload(operand->encode(element_)));
    // All ones is NaN, -1 or 255, so an element that the kernel leaves out is noticed.
    std::vector<std::byte> result(TensorType{element_, shape}.bytes(), std::byte{0xFF});
    const bp_plugin_binding output = upload(result);

    const std::unique_ptr<Plan> plan = queue_.prepare(graph, {});
    finish(plan->run(inputs.data(), &output));
    finish(queue_.copy({sizeof(bp_copy), result.size(), {}, output, result.data(), nullptr}));
    return result;
  }

  void finish(bp_ticket ticket) { queue_.wait(ticket, BP_FOREVER); }

  void compare(const std::vector<std::byte>& result, const Sample& expected) const {
    // A transform such as Winograd's is not exact, even on whole numbers.
    const float tolerance = bp_element_size(element_) == 2 ? 0.25F : 0.001F;
    for (std::size_t i = 0; i < expected.values.size(); ++i) {
      const float found = visit_element(element_, [&](auto item) {
        std::memcpy(&item, &result[i * sizeof item], sizeof item);
        return static_cast<float>(item);
      });
      if (!(std::fabs(found - expected.values[i]) <= tolerance)) {
        fail(BP_FAILED, "element ", i, " should be ", expected.values[i], " but is ", found);
      }
    }
  }

  Device& device_;
  Queue& queue_;
  bp_element element_;
  int lowest_;
};

}  // namespace detail

/// Runs elementwise kernels, a matrix product, and a convolution with both of its gradients in each
/// of the element types, which are numbers, and leaves out what the device declines. Throws an
/// Error that names the kernel if it fails or gives a wrong value.
inline void self_test(Device& device, Span<const bp_element> elements) {
  const std::unique_ptr<Queue> queue = device.open_queue();
  for (const bp_element element : elements) {
    detail::SelfTest test(device, *queue, element);
    test.elementwise();
    test.matrix_product();
    if (is_float(element)) test.convolution();
  }
}

}  // namespace backplane::kit
