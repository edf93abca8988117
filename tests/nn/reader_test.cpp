#include "onnx/reader.hpp"

#include <filesystem>

#include "nn/rig.hpp"
#include "onnx/writer.hpp"

namespace backplane::testing {
namespace {

using namespace onnx;
namespace fs = std::filesystem;

/// y = x + w
Bytes sum_model(const Bytes& tensor) {
  return model(input("x", {2}) + weight(tensor) + step("Add", {"x", "w"}, {"y"}) + output("y"));
}

std::string refusal(const Bytes& bytes) {
  return failure_of([&] { parse(bytes); });
}

std::string load_refusal(const std::string& path) {
  return failure_of([&] { Model::load(path); });
}

auto is_bad_file(const std::string& cause) {
  return AllOf(HasSubstr("BP_BAD_FILE"), HasSubstr(cause));
}

TEST(Reader, ListsPortsAsDeclaredAndLeavesOutInputsThatAreInitializers) {
  const Model read =
      parse(model(input("x", {-1, 2}) + input("w", {2}) + weight(floats("w", {2}, {1, 2})) +
                  step("Add", {"x", "w"}, {"y"}) + output("y")));
  ASSERT_EQ(read.inputs().size(), 1U);
  EXPECT_EQ(declared_type(read.inputs()[0]), "float32[n, 2]");
  EXPECT_EQ(read.outputs()[0].name, "y");
  EXPECT_FALSE(read.outputs()[0].shape);
}

TEST(Reader, ListsPortsWithoutTouchingTheThreadsLastError) {
  const Model read = parse(sum_model(floats("w", {2}, {1, 2})));
  refusal("");
  read.inputs();
  EXPECT_THAT(bp_last_error(), HasSubstr("it is empty"));
}

TEST(Reader, RefusesAnAttributeOrInputThatTheOperatorLacksAtItsOpset) {
  const Bytes ports = input("x", {2, 2}) + weight(integers("axes", {1}, {1})) + output("y");
  const auto refusal_at = [&](int opset, const Bytes& node) {
    return refusal(model(ports + node, opset));
  };
  const Bytes mean = step("ReduceMean", {"x"}, {"y"}, attribute_list("axes", {1}));
  EXPECT_EQ(refusal_at(17, mean), "BP_OK");
  EXPECT_THAT(refusal_at(18, mean),
              is_bad_file("the ReduceMean node 'y' has the attribute 'axes', which ReduceMean does "
                          "not have at opset 18 (it has up to opset 17)"));
  EXPECT_THAT(refusal_at(17, step("ReduceMean", {"x", "axes"}, {"y"})),
              is_bad_file("the input 1, 'axes'"));
  EXPECT_THAT(refusal_at(13, step("Clip", {"x"}, {"y"}, attribute_real("min", 0))),
              is_bad_file("the attribute 'min'"));
  EXPECT_THAT(refusal_at(13, step("Relu", {"x", "x"}, {"y"})), is_bad_file("an input 1"));
  EXPECT_THAT(refusal_at(13, step("Softmax", {"x"}, {"y"}, attribute("dim", 0))),
              is_bad_file("the attribute 'dim'"));
  EXPECT_THAT(
      refusal_at(24, step("Attention", {"x", "x", "x"}, {"y"}, attribute("left_window_size", 0))),
      is_bad_file("from opset 25"));
}

TEST(Reader, TakesTheNewestOpsets) {
  for (const int opset : {27, 28, 29}) {
    const Bytes graph = input("x", {2}) + step("Relu", {"x"}, {"y"}) + output("y");
    EXPECT_THAT(run_once(parse(model(graph, opset)), {2}, {-1, 2}), ElementsAre(0, 2));
  }
}

TEST(Reader, TakesTheLastOfTwoInitializersOfOneNameAndIgnoresUnusedOnesOfAnyType) {
  const Bytes graph = input("x", {2}) + weight(floats("w", {2}, {1, 1})) +
                      weight(tensor_head("labels", text, {1}) + field(6, "cat")) +
                      weight(floats("w", {2}, {10, 20})) + step("Add", {"x", "w"}, {"y"}) +
                      output("y");
  EXPECT_THAT(run_once(parse(model(graph)), {2}, {1, 2}), ElementsAre(11, 22));
}

TEST(Reader, TakesElementsAsRawBytesOrAsListedNumbers) {
  const Bytes packed = tensor_head("w", f32, {2}) + field(4, raw(Floats{10, 20}));
  EXPECT_THAT(run_once(parse(sum_model(packed)), {2}, {1, 2}), ElementsAre(11, 22));

  const Bytes halves = tensor_head("h", f16, {2}) + field(5, 0x3C00) + field(5, 0xC000);
  const Result half = parse_onnx_tensor(halves.data(), halves.size());
  EXPECT_EQ(static_cast<float>(half.values<Float16>()[1]), -2);
  const Bytes negative = tensor_head("i", i32, {}) + field(5, -7);
  const Result integer = parse_onnx_tensor(negative.data(), negative.size());
  EXPECT_EQ(integer.values<std::int32_t>()[0], -7);
}

TEST(Reader, PutsNodesInOrderAndIgnoresThoseThatNoOutputNeeds) {
  const Bytes graph = input("x", {2}) + step("Neg", {"r"}, {"y"}) +
                      step("NonZero", {"x"}, {"unused"}) + step("Relu", {"x"}, {"r"}) + output("y");
  EXPECT_THAT(run_once(parse(model(graph)), {2}, {-1, 2}), ElementsAre(0, -2));
}

TEST(Reader, RunsAChainOfManyNodesThatIsListedBackwards) {
  constexpr int length = 20001;
  Bytes graph = input("0", {1}) + output(concat(length));
  for (int i = length; i > 0; --i) graph += step("Identity", {concat(i - 1)}, {concat(i)});
  EXPECT_THAT(run_once(parse(model(graph)), {1}, {3}), ElementsAre(3));
}

TEST(Reader, InlinesFunctionsWithTheirAttributesDefaultsAndNestedCalls) {
  const Bytes fallback = field(11, field(1, "slope") + field(7, raw(Floats{0.5})));
  const Bytes functions =
      function("Leak", {"a"}, {"b"},
               {node_message("LeakyRelu", {"a"}, {"b"}, attribute_reference("alpha", "slope"))},
               fallback) +
      function("Twice", {"a"}, {"b"},
               {node_message("Leak", {"a"}, {"t"},
                             domain("local") + attribute_reference("slope", "first")),
                node_message("Leak", {"t"}, {"b"}, domain("local"))});
  const Bytes graph = input("x", {2}) + output("y") +
                      step("Twice", {"x"}, {"y"}, domain("local") + attribute_real("first", 0.25));
  EXPECT_THAT(run_once(parse(model(graph, 18, functions)), {2}, {-8, 3}), ElementsAre(-1, 3));
}

TEST(Reader, NamesEveryUnsupportedOperatorAndTypeAtOnce) {
  const Bytes body = input("i", {}, i64) + step("StringSplit", {"a"}, {"d"}) + output("d");
  constexpr int float8 = 17;
  const Bytes graph = input("x", {2}, float8) + step("ImageDecoder", {"x"}, {"a"}) +
                      step("Loop", {}, {"b"}, attribute_graph("body", body)) +
                      step("Fancy", {"b"}, {"c"}, domain("com.example")) +
                      step("Cast", {"c"}, {"y"}, attribute("to", text)) + output("y");
  EXPECT_THAT(
      refusal(model(graph)),
      ::testing::AllOf(
          HasSubstr("BP_UNSUPPORTED: cannot load the model: unsupported operators: "
                    "ImageDecoder, StringSplit, com.example.Fancy (export the model without"),
          HasSubstr("; unsupported types: float8e4m3fn, string (export the model with")));
}

TEST(Reader, RefusesOpsetsWhoseMeaningItDoesNotKnow) {
  const Bytes graph = input("x", {2}) + step("Selu", {"x"}, {"y"}) + output("y");
  EXPECT_THAT(refusal(model(graph, 5)), HasSubstr("Selu of opset 5"));
  EXPECT_THAT(refusal(model(graph, 99)), HasSubstr("opset 99"));
}

TEST(Reader, RefusesAModelThatIsCutAtAnyLength) {
  const Bytes whole = sum_model(floats("w", {2}, {1, 2}));
  for (std::size_t length = 1; length < whole.size(); ++length) {
    EXPECT_THAT(refusal(whole.substr(0, length)), is_bad_file("cut short")) << length;
  }
}

TEST(Reader, NamesWhatIsWrongWithAGraph) {
  const Bytes ports = input("x", {2}) + output("y");
  EXPECT_THAT(refusal(model(ports + step("Add", {"x", "z"}, {"y"}) + step("Neg", {"y"}, {"z"}))),
              is_bad_file("cycle"));
  EXPECT_THAT(refusal(model(ports + step("Neg", {"z"}, {"y"}))),
              is_bad_file("nothing makes the value 'z'"));
  EXPECT_THAT(refusal(model(ports + step("Neg", {"x"}, {"y"}) + step("Abs", {"x"}, {"y"}))),
              is_bad_file("two values are named 'y'"));
  EXPECT_THAT(refusal(model(input("x", {2}))), is_bad_file("no outputs"));
  EXPECT_THAT(refusal(sum_model(floats("w", {3}, {1, 2}))),
              is_bad_file("the tensor 'w': it has 8 bytes"));
  EXPECT_THAT(refusal(sum_model(floats("w", {-2}, {1, 2}))), is_bad_file("negative"));
  EXPECT_THAT(refusal(sum_model(floats("w", {1 << 20, 1 << 20}, {1}))),
              is_bad_file("it has 4 bytes"));
  EXPECT_THAT(refusal(sum_model(floats("w", {1LL << 40, 1LL << 40}, {}))), is_bad_file("2^48"));
}

TEST(Reader, RefusesFunctionsAndBranchesThatNeverEndOrExplode) {
  const Bytes graph = input("x", {2}) + step("F0", {"x"}, {"y"}, domain("local")) + output("y");
  const auto call = [](int level, const char* from, const char* to) {
    return node_message(concat('F', level), {from}, {to}, domain("local"));
  };
  EXPECT_THAT(refusal(model(graph, 18, function("F0", {"a"}, {"b"}, {call(0, "a", "b")}))),
              is_bad_file("calls itself"));

  Bytes doubling = function("F40", {"a"}, {"b"}, {node_message("Neg", {"a"}, {"b"})},
                            field(8, Bytes(1 << 20, ' ')));
  for (int level = 0; level < 40; ++level) {
    doubling += function(concat('F', level), {"a"}, {"b"},
                         {call(level + 1, "a", "t"), call(level + 1, "t", "b")});
  }
  EXPECT_THAT(refusal(model(graph, 18, doubling)), is_bad_file("inlined"));

  Bytes nested = output("x");
  for (int level = 0; level < 100; ++level) {
    nested = step("If", {"x"}, {"y"}, attribute_graph("then_branch", nested)) + output("y");
  }
  EXPECT_THAT(refusal(model(input("x", {}, boolean) + nested)), is_bad_file("more than 64 deep"));
}

TEST(Reader, KeepsControlCharactersOutOfItsMessages) {
  EXPECT_THAT(refusal(model(step("Neg", {"\x1b[2J\xff\u00e9"}, {"y"}) + output("y"))),
              HasSubstr("'\\x1b[2J\\xff\u00e9'"));
}

TEST(Reader, SaysWhatAFileIsWhenItIsNoModel) {
  const TemporaryDirectory folder;
  const auto refusal_of_file = [&](const Bytes& bytes) {
    write_file(folder / "m.onnx", bytes);
    return load_refusal(folder / "m.onnx");
  };
  EXPECT_THAT(refusal_of_file(""), is_bad_file("empty"));
  EXPECT_THAT(refusal_of_file("version https://git-lfs.github.com/spec/v1\n"),
              is_bad_file("git lfs pull"));
  EXPECT_THAT(refusal_of_file("PK\x03\x04...."), is_bad_file("zip archive"));
  EXPECT_THAT(refusal_of_file("<!DOCTYPE html>"), is_bad_file("web page"));
  EXPECT_THAT(refusal_of_file(Bytes("\x40\0\0\0\0\0\0\0{\"w\":", 13)), is_bad_file("safetensors"));
  EXPECT_THAT(refusal_of_file(Bytes(4096, '\0')), is_bad_file("not ONNX"));
  fs::resize_file(folder / "m.onnx", std::uint64_t{3} << 30);
  EXPECT_THAT(load_refusal(folder / "m.onnx"), is_bad_file("2 GiB"));
  EXPECT_THAT(load_refusal(folder / "none.onnx"),
              AllOf(is_bad_file("none.onnx"), HasSubstr(no_file_words)));
  EXPECT_THAT(load_refusal(folder.path()), is_bad_file("directory"));
#if defined(_WIN32)
  EXPECT_THAT(load_refusal("NUL"), is_bad_file("not a regular file"));
#else
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(load_refusal(folder / "pipe"), is_bad_file("not a regular file"));
#endif
}

class ExternalData : public ::testing::Test {
 protected:
  ExternalData() {
    write_file(root / "model/data/w.bin", raw(Floats{0, 10, 20}));
    write_file(root / "outside.bin", raw(Floats{1, 1}));
  }
  std::string write_model(const std::string& location, const std::string& offset = "0") const {
    write_file(root / "model/m.onnx", sum_model(external("w", {2}, location, offset)));
    return root / "model/m.onnx";
  }

  const TemporaryDirectory root;
};

TEST_F(ExternalData, IsReadAtItsOffsetAndNotNeededAfterwards) {
  const Model read = Model::load(write_model("./data/w.bin", "4"));
  fs::remove_all(root / "model");
  EXPECT_THAT(run_once(read, {2}, {1, 2}), ElementsAre(11, 22));
}

TEST_F(ExternalData, MayHaveAnyCharactersInItsNameAndItsFolders) {
  write_file(root / "模型 😀/重み.bin", raw(Floats{10, 20}));
  write_file(root / "模型 😀/é.onnx", sum_model(external("w", {2}, "重み.bin", "0")));
  EXPECT_THAT(run_once(Model::load(root / "模型 😀/é.onnx"), {2}, {1, 2}), ElementsAre(11, 22));
}

TEST_F(ExternalData, MayNotLieOutsideTheModelsFolder) {
#if defined(_WIN32)
  const char* const indirect = "data\\..\\..\\outside.bin";
#else
  const char* const indirect = "link.bin";
  fs::create_symlink(root / "outside.bin", root / "model/link.bin");
#endif
  for (const std::string& location :
       Names{"../outside.bin", "data/../../outside.bin", root / "outside.bin", indirect}) {
    EXPECT_THAT(load_refusal(write_model(location)), is_bad_file("outside the model's folder"))
        << location;
  }
}

#if !defined(_WIN32)
TEST_F(ExternalData, MayBeLinkedIntoTheFolderThatTheModelIsLinkedInto) {
  fs::create_directory(root / "snapshot");
  fs::create_symlink(write_model("m.data"), root / "snapshot/m.onnx");
  fs::create_symlink("../model/data/w.bin", root / "snapshot/m.data");
  EXPECT_THAT(run_once(Model::load(root / "snapshot/m.onnx"), {2}, {1, 2}), ElementsAre(1, 12));
}
#endif

TEST_F(ExternalData, IsNamedWhenItIsMissingShortOrAPointer) {
  EXPECT_THAT(load_refusal(write_model("gone.bin")),
              AllOf(is_bad_file("'gone.bin': "), HasSubstr(no_file_words)));
  EXPECT_THAT(load_refusal(write_model("data/w.bin", "8")), is_bad_file("cut short"));
  EXPECT_THAT(load_refusal(write_model("data/w.bin", "18446744073709551615")),
              is_bad_file("cut short"));
  EXPECT_THAT(load_refusal(write_model("data/w.bin", "-4")), is_bad_file("not a number"));
  write_file(root / "model/lfs.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(load_refusal(write_model("lfs.bin")), is_bad_file("Git LFS pointer"));
  EXPECT_THAT(refusal(sum_model(external("w", {2}, "data/w.bin"))),
              is_bad_file("loaded by its path"));
}

TEST_F(ExternalData, IsWrittenBackInsideTheModelWithItsNewValues) {
  nn::Network network = nn::load_network(write_model("data/w.bin"));
  network.weights[0].tensor = nn::Tensor({BP_F32, {2}}, Floats{5, 6}.data());
  EXPECT_THAT(run_once(parse(nn::write_network(network)), {2}, {1, 2}), ElementsAre(6, 8));
}

}  // namespace
}  // namespace backplane::testing
