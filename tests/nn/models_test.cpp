// Whole networks against PyTorch. BACKPLANE_MODELS names a directory that tests/models/export.py
// has filled.
#include <cmath>
#include <filesystem>
#include <iostream>

#include "nn/devices.hpp"
#include "run/npy.hpp"
#include "support/files.hpp"

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;

std::vector<cli::HostTensor> read_tensors(const std::string& prefix) {
  std::vector<cli::HostTensor> tensors;
  for (std::string file; fs::exists(file = concat(prefix, tensors.size(), ".npy"));) {
    tensors.push_back(cli::parse_npy(read_file(file)));
  }
  return tensors;
}

double relative_error(const Result& got, const cli::HostTensor& expected) {
  const auto* wanted = reinterpret_cast<const float*>(expected.bytes.data());
  double difference = 0;
  double size = 0;
  for (const float value : got.values<float>()) {
    difference += (value - *wanted) * (value - *wanted);
    size += *wanted * *wanted;
    ++wanted;
  }
  return std::sqrt(difference / size);
}

class Models : public OnEachPlugin {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("BACKPLANE_MODELS");
    if (folder == nullptr) GTEST_SKIP() << "needs exported models: set BACKPLANE_MODELS";
    folder_ = folder;
    OnEachPlugin::SetUp();
  }

  /// The network has that many layers of attention, each of which must be found as one.
  void expect_match(const std::string& name, int attentions = 0,
                    bp_precision precision = BP_PRECISION_F32) const {
    if (!fs::exists(folder_ / (name + ".onnx"))) GTEST_SKIP() << "needs " << name << ".onnx";
    for (const std::string& file : {name + ".onnx", name + ".legacy.onnx"}) {
      if (!fs::exists(folder_ / file)) continue;
      SCOPED_TRACE(file);
      const Session session(device_, to_utf8(folder_ / file),
                            {.precision = precision, .fallback = false});
      double worst = 0;
      for (const int batch : {1, 2, 7}) {
        const std::string prefix = to_utf8(folder_ / concat(name, ".b", batch));
        const std::vector<cli::HostTensor> inputs = read_tensors(prefix + ".input");
        const std::vector<cli::HostTensor> expected = read_tensors(prefix + ".output");
        if (batch > 1 && inputs.empty()) continue;
        std::vector<Argument> arguments;
        for (const auto& input : inputs)
          arguments.emplace_back(input.type, input.bytes.data(), input.bytes.size());

        const std::vector<Result> got = session.run(arguments);
        ASSERT_EQ(got.size(), expected.size());
        for (std::size_t i = 0; i < got.size(); ++i) {
          ASSERT_EQ(to_string(got[i].type()), to_string(expected[i].type));
          const double error = relative_error(got[i], expected[i]);
          EXPECT_LE(error, precision == BP_PRECISION_F32 ? 1e-4 : 1e-2) << "batch " << batch;
          worst = std::max(worst, error);
        }
        const std::vector<Step> steps =
            session.prepare(device_.create_queue(), arguments).explain();
        EXPECT_EQ(std::ranges::count(steps, "attention", &Step::label), attentions);
        EXPECT_EQ(std::ranges::count(steps, "erf", &Step::label), 0);
      }
      std::cout << file << ": relative error " << worst << '\n';
    }
  }

 private:
  fs::path folder_;
};

TEST_P(Models, DigitsMatchesPyTorch) { expect_match("digits"); }
TEST_P(Models, BoardMatchesPyTorch) { expect_match("board", 8); }
TEST_P(Models, ResNet18MatchesPyTorch) { expect_match("resnet18"); }
TEST_P(Models, ResNet50MatchesPyTorch) { expect_match("resnet50"); }
TEST_P(Models, PretrainedResNet50MatchesPyTorch) { expect_match("resnet50_pretrained"); }
TEST_P(Models, MobileNetV3MatchesPyTorch) { expect_match("mobilenet_v3"); }
TEST_P(Models, EfficientNetMatchesPyTorch) { expect_match("efficientnet"); }
TEST_P(Models, ConvNeXtMatchesPyTorch) { expect_match("convnext"); }
TEST_P(Models, SegmentationMatchesPyTorch) { expect_match("segmentation"); }
TEST_P(Models, ViTMatchesPyTorch) { expect_match("vit", 12); }
TEST_P(Models, MiniLMMatchesPyTorch) { expect_match("minilm", 6); }
TEST_P(Models, DistilBERTMatchesPyTorch) { expect_match("distilbert", 6); }
TEST_P(Models, GPT2MatchesPyTorch) { expect_match("gpt2", 12); }
TEST_P(Models, GPT2WithPastKeysMatchesPyTorch) { expect_match("gpt2_past", 12); }
TEST_P(Models, WhisperEncoderMatchesPyTorch) { expect_match("whisper_encoder", 4); }

BACKPLANE_ON_EACH_PLUGIN(Models);

using HalfPrecisionModels = Models;

TEST_P(HalfPrecisionModels, DigitsStaysClose) { expect_match("digits", 0, BP_PRECISION_F16); }
TEST_P(HalfPrecisionModels, BoardStaysClose) { expect_match("board", 8, BP_PRECISION_F16); }
TEST_P(HalfPrecisionModels, ResNet18StaysClose) { expect_match("resnet18", 0, BP_PRECISION_F16); }
TEST_P(HalfPrecisionModels, ResNet50StaysClose) { expect_match("resnet50", 0, BP_PRECISION_F16); }
TEST_P(HalfPrecisionModels, MobileNetV3StaysClose) {
  expect_match("mobilenet_v3", 0, BP_PRECISION_F16);
}
TEST_P(HalfPrecisionModels, EfficientNetStaysClose) {
  expect_match("efficientnet", 0, BP_PRECISION_F16);
}
TEST_P(HalfPrecisionModels, ConvNeXtStaysClose) { expect_match("convnext", 0, BP_PRECISION_F16); }

INSTANTIATE_TEST_SUITE_P(, HalfPrecisionModels, ::testing::Values("cuda"), plugin_name);

}  // namespace
}  // namespace backplane::testing
