#include <filesystem>
#include <random>

#include "nn/rig.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace backplane::testing {
namespace {

using namespace onnx;

void fuzz(const Bytes& bytes) {
  ASSERT_NO_THROW(
      LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()));
}

void fuzz_mutations(const Bytes& original, int count) {
  std::mt19937 random(original.size());
  for (int i = 0; i < count; ++i) {
    Bytes bytes = original;
    for (auto changes = 1 + random() % 3; changes > 0; --changes) {
      char& byte = bytes[random() % bytes.size()];
      byte = static_cast<char>(random() % 2 == 0 ? random() : byte + random() % 5 - 2);
    }
    fuzz(bytes);
  }
}

TEST(Fuzzing, AMutatedModelIsPreparedOrRefused) {
  const Bytes branch = step("F", {"c"}, {"f"}, domain("local") + attribute("a", 1)) + output("f");
  fuzz_mutations(
      model(input("x", {-1, 2, 4}) + input("b", {}, boolean) +
                weight(floats("w", {1, 2, 2}, {1, 2, 3, 4})) +
                step("Conv", {"x", "w"}, {"c"}, attribute_list("pads", {1, 0})) +
                step("If", {"b"}, {"y"},
                     attribute_graph("then_branch", branch) +
                         attribute_graph("else_branch", output("c"))) +
                output("y"),
            18,
            function("F", {"p"}, {"q"},
                     {node_message("Softmax", {"p"}, {"q"}, attribute_reference("axis", "a"))})),
      5000);
}

TEST(Fuzzing, EachMutatedModelOfOnnxsOwnTestsIsPreparedOrRefused) {
  const char* folder = std::getenv("BACKPLANE_ONNX_TESTS");
  if (folder == nullptr) GTEST_SKIP() << "needs ONNX's test cases: set BACKPLANE_ONNX_TESTS";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    SCOPED_TRACE(entry.path());
    fuzz_mutations(read_file(to_utf8(entry.path() / "model.onnx")), 10);
  }
}

}  // namespace
}  // namespace backplane::testing
