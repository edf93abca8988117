// ONNX's own backend tests. BACKPLANE_ONNX_TESTS names the `backend/test/data` directory of an
// installed onnx package.
#include <cmath>
#include <filesystem>
#include <iostream>
#include <set>

#include "nn/devices.hpp"
#include "support/files.hpp"

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;

std::vector<Result> read_tensors(const fs::path& folder, const char* role) {
  std::vector<Result> tensors;
  for (fs::path file; fs::exists(file = folder / concat(role, '_', tensors.size(), ".pb"));) {
    const std::string bytes = read_file(file);
    tensors.push_back(parse_onnx_tensor(bytes.data(), bytes.size()));
  }
  return tensors;
}

template <class T>
bool agree(T got, T expected) {
  if constexpr (std::is_integral_v<T>) {
    return got == expected;
  } else if constexpr (std::is_floating_point_v<T>) {
    // The suite's own tolerances.
    if (std::isnan(expected)) return std::isnan(got);
    return got == expected || (std::isfinite(expected) &&
                               std::abs(got - expected) <= 1e-7 + 1e-3 * std::abs(expected));
  } else {
    const auto wide = static_cast<float>(got);
    const auto wanted = static_cast<float>(expected);
    return agree(wide, wanted) ||
           (std::is_same_v<T, BFloat16> && std::abs(wide - wanted) <= 0x1p-6 * std::abs(wanted));
  }
}

/// Empty if they agree.
std::string difference(const Result& got, const Result& expected) {
  if (got.type() != expected.type()) return concat("got ", got.type(), ", not ", expected.type());
  return visit_element(got.type().element, [&]<class T>(T) -> std::string {
    const auto shown = [](T value) {
      if constexpr (std::is_arithmetic_v<T>) {
        return ::testing::PrintToString(+value);
      } else {
        return ::testing::PrintToString(static_cast<float>(value));
      }
    };
    for (std::int64_t i = 0; i < got.type().count(); ++i) {
      const T a = static_cast<const T*>(got.data())[i];
      const T b = static_cast<const T*>(expected.data())[i];
      if (!agree(a, b)) return concat("element ", i, " is ", shown(a), ", not ", shown(b));
    }
    return {};
  });
}

class OnnxSuite : public OnEachPlugin {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("BACKPLANE_ONNX_TESTS");
    if (folder == nullptr) GTEST_SKIP() << "needs ONNX's test data: set BACKPLANE_ONNX_TESTS";
    data_ = folder;
    OnEachPlugin::SetUp();
  }

  /// The number of cases that pass. Any other must be refused as unsupported.
  int run_cases(const char* group) const {
    int passed = 0;
    int refused = 0;
    for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(data_ / group), {})) {
      if (!fs::exists(folder / "model.onnx")) continue;
      try {
        const std::string wrong = run_case(folder);
        EXPECT_EQ(wrong, "") << folder.filename();
        passed += wrong.empty() ? 1 : 0;
      } catch (const Error& error) {
        EXPECT_EQ(error.status(), BP_UNSUPPORTED) << folder.filename() << ": " << error.what();
        ++refused;
      }
    }
    std::cout << group << ": " << passed << " passed, " << refused << " refused\n";
    return passed;
  }

 private:
  std::string run_case(const fs::path& folder) const {
    const Session session(device_, folder / "model.onnx");
    const std::vector<Result> inputs = read_tensors(folder / "test_data_set_0", "input");
    const std::vector<Result> expected = read_tensors(folder / "test_data_set_0", "output");
    const std::vector<Result> got =
        session.run(std::vector<Argument>(inputs.begin(), inputs.end()));
    if (got.size() != expected.size()) return concat(got.size(), " outputs, not ", expected.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      const std::string wrong = difference(got[i], expected[i]);
      if (!wrong.empty()) return concat("output ", i, ": ", wrong);
    }
    return {};
  }

  fs::path data_;
};

TEST_P(OnnxSuite, PassesEveryNodeCaseOfTheSupportedOperatorsAndRefusesTheRest) {
  EXPECT_GE(run_cases("node"), 1122);
}

TEST_P(OnnxSuite, GivesNoWrongAnswerForTheModelsOfOlderOpsets) {
  for (const char* group : {"simple", "pytorch-converted", "pytorch-operator"}) {
    EXPECT_GT(run_cases(group), 0);
  }
}

BACKPLANE_ON_EACH_PLUGIN(OnnxSuite);

}  // namespace
}  // namespace backplane::testing
