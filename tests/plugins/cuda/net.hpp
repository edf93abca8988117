// Graphs for the CUDA plugin's tests.
#pragma once

#include <backplane/backplane.hpp>
#include <cmath>
#include <functional>
#include <random>

namespace backplane::testing {

using Floats = std::vector<float>;
using Steps = std::vector<std::string>;

/// A float32 graph with seeded values for its inputs and constants.
class Net : public Graph {
 public:
  using Graph::Graph;

  Value data(const Shape& shape, Floats values) {
    inputs_.push_back(std::move(values));
    return input({BP_F32, shape});
  }
  Value data(const Shape& shape, float scale = 1) { return data(shape, normal(shape, scale)); }
  Value weight(const Shape& shape, const Floats& values) {
    return add_weight({BP_F32, shape}, values);
  }
  Value weight(const Shape& shape, float scale = 1) { return weight(shape, normal(shape, scale)); }

  /// Of int8 or uint8, with all bit patterns alike.
  Value byte_weight(bp_element element, const Shape& shape) {
    std::vector<std::uint8_t> values(static_cast<std::size_t>(product(shape)));
    for (std::uint8_t& value : values) value = static_cast<std::uint8_t>(random_() >> 8U);
    return add_weight({element, shape}, values);
  }
  /// Of int64, from -`bound` to `bound`.
  Value index_weight(std::int64_t count, std::int64_t bound) {
    std::vector<std::int64_t> values(static_cast<std::size_t>(count));
    for (std::int64_t& value : values)
      value = static_cast<std::int64_t>(random_()) % (2 * bound + 1) - bound;
    return add_weight({BP_I64, {count}}, values);
  }
  Value byte_data(bp_element element, const Shape& shape) {
    return cast(cast(data(shape, 500), BP_I32), element);
  }

  Value linear(Value x, std::int64_t width) {
    const std::int64_t depth = x.shape().back();
    const Value product =
        matmul(x, weight({depth, width}, 1 / std::sqrt(static_cast<float>(depth))));
    return product + weight({width});
  }
  Value convolve(Value x, std::int64_t filters, std::int64_t size, std::int64_t stride = 1,
                 std::int64_t pad = 0, std::int64_t dilation = 1) {
    const std::int64_t channels = x.shape()[1];
    const Value w = weight({filters, channels, size, size},
                           1 / std::sqrt(static_cast<float>(channels * size * size)));
    return conv(x, w, weight({filters}),
                {{BP_ATTR_STRIDES, {stride, stride}},
                 {BP_ATTR_PADS, {pad, pad, pad, pad}},
                 {BP_ATTR_DILATIONS, {dilation, dilation}}});
  }

  using Weight = std::pair<TensorType, std::vector<char>>;
  const std::vector<Weight>& weights() const { return weights_; }

  struct Outcome {
    std::vector<std::vector<Floats>> runs;
    Steps steps;
  };

  /// The first run launches each step, the second captures a graph, and the third replays it.
  Outcome run(const Device& device, int runs) const {
    const Queue queue = device.create_queue();
    std::vector<Constant> constants;
    for (const auto& [type, bytes] : weights_) {
      constants.push_back(device.constant(type, bytes.data(), bytes.size()));
    }
    const Plan plan =
        queue.prepare(*this, std::vector<bp_constant>(constants.begin(), constants.end()));

    std::vector<Buffer> inputs, results;
    for (const Floats& values : inputs_)
      inputs.push_back(device.allocate(values.size() * sizeof(float)));
    const bp_graph raw = Graph::data();
    const GraphView graph(raw);
    results.reserve(graph.output_count());
    std::vector<const Buffer*> outputs;
    std::vector<bp_binding> targets;
    for (std::uint32_t i = 0; i < graph.output_count(); ++i) {
      const bp_output& output = graph.output(i);
      outputs.push_back(output.replaces != BP_NONE ? &inputs[output.replaces]
                                                   : &results.emplace_back(device.allocate(
                                                         graph.type(output.tensor).bytes())));
      targets.push_back(*outputs.back());
    }
    const std::vector<bp_binding> sources(inputs.begin(), inputs.end());

    Outcome outcome;
    for (int run = 0; run < runs; ++run) {
      for (const Buffer& result : results)
        queue.write(result, Floats(result.size() / sizeof(float), -7e7F));
      for (std::size_t i = 0; i < inputs.size(); ++i) queue.write(inputs[i], inputs_[i]);
      plan.run(sources, targets);
      outcome.runs.emplace_back();
      for (const Buffer* output : outputs)
        outcome.runs.back().push_back(queue.read<float>(*output));
    }
    if (runs > 1) {
      for (const ProfileSpan& span : plan.profile(sources, targets))
        outcome.steps.push_back(span.label);
    }
    return outcome;
  }

 private:
  template <class T>
  Value add_weight(const TensorType& type, const std::vector<T>& values) {
    const auto* const bytes = reinterpret_cast<const char*>(values.data());
    weights_.emplace_back(type, std::vector(bytes, bytes + type.bytes()));
    return constant(type);
  }

  Floats normal(const Shape& shape, float scale) {
    Floats values(static_cast<std::size_t>(product(shape)));
    for (float& value : values)
      value = scale * (static_cast<float>(random_() % 4001) / 1155 - 1.7316F);
    return values;
  }

  std::minstd_rand random_;
  std::vector<Floats> inputs_;
  std::vector<Weight> weights_;
};

using Recipe = std::function<void(Net&)>;

/// Leaves out the changes of type and layout at the plan's edges.
inline Steps without_copies(Steps steps) {
  std::erase(steps, "copy");
  return steps;
}

inline void residual_block(Net& net, std::int64_t batch, std::int64_t side) {
  const Value x = net.data({batch, 64, side, side});
  const Value narrowed = relu(net.convolve(x, 40, 1));
  const Value mixed = relu(net.convolve(narrowed, 72, 3, 2, 1));
  const Value widened = net.convolve(mixed, 136, 1);
  net.output(relu(widened + net.convolve(x, 136, 1, 2)));
}

/// Gives uint8 in place of floats, with a zero point that is not in the middle.
inline Value quantized(Net& net, Value x, double scale = 0.05) {
  return node(BP_OP_QUANTIZE, {x, net.fill({BP_F32, {}}, scale), net.fill({BP_U8, {}}, 100)});
}
inline Value dequantized(Net& net, Value q, double scale = 0.05) {
  return node(BP_OP_DEQUANTIZE, {q, net.fill({BP_F32, {}}, scale), net.fill({BP_U8, {}}, 100)});
}

/// As quantizers write it. Its branches join once in floats, and once after both were quantized.
inline void quantized_block(Net& net, std::int64_t batch, std::int64_t side) {
  const auto layer = [&](Value x, std::int64_t size, std::int64_t groups = 1) {
    const Value w = net.byte_weight(BP_I8, {32, 32 / groups, size, size});
    return node(BP_OP_QUANTIZED_CONV,
                {x, w, net.fill({BP_U8, {}}, 100), net.fill({BP_I8, {}}, 0),
                 net.weight({32}, 4e-5F)},
                {{BP_ATTR_PADS, {size / 2}}, {BP_ATTR_GROUPS, groups}}) +
           net.weight({32, 1, 1});
  };
  const Value x = quantized(net, net.data({batch, 32, side, side}));
  const Value skipped = dequantized(net, x);
  const Value mixed = quantized(net, relu(layer(quantized(net, layer(x, 3, 32)), 3) + skipped));
  const Value last = quantized(net, layer(mixed, 1));
  const Value joined = quantized(net, relu(dequantized(net, last) + dequantized(net, mixed)));
  net.output(dequantized(net, joined));
}

inline void encoder_layer(Net& net, std::int64_t batch, std::int64_t tokens) {
  const Value x = net.data({batch, tokens, 128});
  const auto heads = [&] {
    return transpose(reshape(net.linear(x, 128), {batch, tokens, 4, 32}), {0, 2, 1, 3});
  };
  const Value attended = node(BP_OP_ATTENTION, {heads(), heads(), heads()});
  const Value joined = reshape(transpose(attended, {0, 2, 1, 3}), x.shape());
  const Value normal =
      node(BP_OP_LAYER_NORM, {net.linear(joined, 128), net.weight({128}), net.weight({128})});
  net.output(normal + net.linear(gelu(net.linear(normal, 512)), 128));
}

}  // namespace backplane::testing
