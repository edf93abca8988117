// ONNX's own test cases. BACKPLANE_ONNX_TESTS names a directory that write_onnx_cases.py has
// filled.
#include <gmock/gmock.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <set>

#include "nn/devices.hpp"
#include "support/files.hpp"

namespace backplane::testing {
namespace {

namespace fs = std::filesystem;

/// One tensor, or those of a sequence. An optional without a value is neither.
struct Stored {
  bool is_sequence = false;
  std::vector<Result> tensors = {};
};

std::vector<Stored> read_values(const fs::path& folder, const char* role) {
  std::vector<Stored> values;
  for (fs::path file; fs::exists(file = folder / concat(role, '_', values.size(), ".pb"));) {
    Stored& value = values.emplace_back(Stored{fs::is_directory(file)});
    if (value.is_sequence) {
      for (Stored& item : read_values(file, "item")) {
        value.tensors.push_back(std::move(item.tensors.at(0)));
      }
    } else if (const std::string bytes = read_file(to_utf8(file)); !bytes.empty()) {
      value.tensors.push_back(parse_onnx_tensor(bytes.data(), bytes.size()));
    }
  }
  return values;
}

/// Each case brings its own.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

template <class T>
bool agree(T got, T expected, Tolerance tolerance) {
  if constexpr (std::is_integral_v<T>) {
    return got == expected;
  } else if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(expected)) return std::isnan(got);
    return got == expected || (std::isfinite(expected) &&
                               std::abs(got - expected) <=
                                   tolerance.absolute + tolerance.relative * std::abs(expected));
  } else {
    // As in ONNX's runner.
    if (std::is_same_v<T, BFloat16>) tolerance.relative = std::max(tolerance.relative, 0x1p-6);
    return agree(static_cast<float>(got), static_cast<float>(expected), tolerance);
  }
}

/// Empty if they agree.
std::string difference(const Result& got, const Result& expected, Tolerance tolerance) {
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
      if (!agree(a, b, tolerance))
        return concat("element ", i, " is ", shown(a), ", not ", shown(b));
    }
    return {};
  });
}

std::string difference(const Result& got, const Stored& expected, Tolerance tolerance) {
  if (got.is_sequence() != expected.is_sequence) return "only one of the two is a sequence";
  if (!expected.is_sequence && !expected.tensors.empty()) {
    return difference(got, expected.tensors[0], tolerance);
  }
  if (!expected.is_sequence) return got ? "it has a value" : "";
  const std::vector<Result> items = got.items();
  if (items.size() != expected.tensors.size()) return concat("it has ", items.size(), " items");
  std::string all;
  for (std::size_t i = 0; i < items.size(); ++i) {
    all += difference(items[i], expected.tensors[i], tolerance);
  }
  return all;
}

/// Whether the expected values are not the operator's.
bool is_left_out(std::string_view name) {
  // Where a window hangs over the padding, this expects a divisor that counts the overhang. PyTorch
  // and ONNX Runtime do not count it.
  return name == "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True" ||
         // These expect NumPy's rounding error of 1.9e-7 where the result is exactly 0.
         name == "dft_inverse" || name == "dft_inverse_opset19" ||
         // These expect the very numbers that NumPy draws.
         name.starts_with("bernoulli");
}

using CaseNames = std::set<std::string>;

CaseNames without(CaseNames all, const CaseNames& some) {
  std::erase_if(all, [&](const std::string& name) { return some.contains(name); });
  return all;
}

class OnnxSuite : public OnEachPlugin {
 protected:
  void SetUp() override {
    const char* folder = std::getenv("BACKPLANE_ONNX_TESTS");
    if (folder == nullptr) GTEST_SKIP() << "needs ONNX's test cases: set BACKPLANE_ONNX_TESTS";
    cases_ = folder;
    OnEachPlugin::SetUp();
  }

  /// Empty if the case passes.
  std::string run_case(const fs::path& folder) const {
    const Session session(device_, to_utf8(folder / "model.onnx"));
    const std::vector<Stored> inputs = read_values(folder, "input");
    const std::vector<Stored> expected = read_values(folder, "output");
    const std::vector<Port> ports = session.inputs();
    std::vector<Argument> arguments;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::string& name = ports.at(i).name;
      for (const Result& tensor : inputs[i].tensors) {
        arguments.push_back(Argument(tensor).named(name));
      }
      if (inputs[i].is_sequence && inputs[i].tensors.empty()) {
        arguments.push_back(Argument::empty_sequence().named(name));
      }
    }
    Tolerance tolerance;
    std::ifstream(folder / "tolerances.txt") >> tolerance.relative >> tolerance.absolute;
    const std::vector<Result> got = session.run(arguments);
    if (got.size() != expected.size()) return concat(got.size(), " outputs, not ", expected.size());
    for (std::size_t i = 0; i < got.size(); ++i) {
      const std::string wrong = difference(got[i], expected[i], tolerance);
      if (!wrong.empty()) return concat("output ", i, ": ", wrong);
    }
    return {};
  }

  fs::path cases_;
};

TEST_P(OnnxSuite, PassesExactlyTheListedCasesAndRefusesTheRest) {
  CaseNames passed;
  std::string refusals;
  for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(cases_), {})) {
    const std::string name = to_utf8(folder.filename());
    if (is_left_out(name)) continue;
    try {
      const std::string wrong = run_case(folder);
      EXPECT_EQ(wrong, "") << name;
      if (wrong.empty()) passed.insert(name);
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), BP_UNSUPPORTED) << name << ": " << error.what();
      refusals += concat(name, ": ", error.what(), '\n');
    }
  }
  std::string lines;
  for (const std::string& name : passed) lines += name + '\n';
  const std::string found = build_path(concat("tests/onnx_passing.", GetParam(), ".txt"));
  write_file(found, lines);
  write_file(build_path(concat("tests/onnx_refused.", GetParam(), ".txt")), refusals);
  std::cout << passed.size() << " cases pass\n";

  std::ifstream list(source_path("tests/nn/onnx_passing.txt"));
  const CaseNames listed(std::istream_iterator<std::string>(list), {});
  EXPECT_THAT(without(listed, passed), ::testing::IsEmpty()) << "these no longer pass";
  EXPECT_THAT(without(passed, listed), ::testing::IsEmpty())
      << "these pass now: copy " << found << " to tests/nn/onnx_passing.txt";
}

BACKPLANE_ON_EACH_PLUGIN(OnnxSuite);

}  // namespace
}  // namespace backplane::testing
