// A libFuzzer target for all that a model's bytes reach before a plugin does. fuzz_test.cpp drives
// it with seeded mutations.
#include "onnx/lowering.hpp"
#include "onnx/reader.hpp"
#include "onnx/tensor_proto.hpp"
#include "onnx/writer.hpp"
#include "passes/fold_weights.hpp"
#include "passes/simplify.hpp"

namespace {

using namespace backplane;
using namespace backplane::nn;

void prepare(const Network& network, std::string_view bytes) {
  std::vector<TensorType> types;
  for (const Port& port : network.inputs) {
    types.push_back(
        {port.element != 0 ? port.element : bp_element{BP_F32}, port.shape.value_or(Shape{2})});
    std::ranges::replace(types.back().shape, -1, 3);
  }
  LoweringOptions options;
  options.read_input = [&](std::size_t input) {
    if (types[input].count() > small_count) return Tensor();
    Tensor tensor(types[input]);
    for (std::int64_t i = 0; i < tensor.count(); ++i) {
      tensor.set(i, std::int64_t{static_cast<signed char>(bytes[(input + i) % bytes.size()]) % 4});
    }
    return tensor;
  };
  simplify(lower(fold_weights(network), types, options));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // A refusal is fine. Any other exception escapes, and counts as a finding.
  try {
    parse_tensor(bytes);
  } catch (const Error&) {
  }
  try {
    const Network network = parse_network(bytes);
    write_network(network);
    prepare(network, bytes);
    return 0;
  } catch (const Error&) {
    return 0;
  }
}
