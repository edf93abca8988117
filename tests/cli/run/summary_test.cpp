#include "run/summary.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "run/labels.hpp"
#include "run/steps.hpp"
#include "support/files.hpp"

namespace backplane::cli {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

HostTensor tensor_of(const TensorType& type, const std::vector<double>& values) {
  HostTensor tensor(type);
  std::int64_t index = 0;
  for (const double value : values) tensor.set(index++, value);
  return tensor;
}

TEST(Summary, CountsWhatIsNotFinite) {
  EXPECT_EQ(describe_values(tensor_of({BP_F16, {10}}, {NAN, -4, 12, INFINITY})),
            "min -4, max 12, mean 1, and 2 NaN or infinite");
  EXPECT_EQ(describe_values(HostTensor({BP_F32, {0, 3}})), "empty");
  EXPECT_EQ(describe_values(tensor_of({BP_BOOL, {2}}, {1, 0})), "true, false");
}

TEST(Summary, OnlyOneFloatingPointAxisCountsAsClasses) {
  EXPECT_EQ(class_count({BP_F32, {2, 1000, 1, 1}}), 1000);
  EXPECT_EQ(class_count({BP_F16, {10}}), 10);
  EXPECT_EQ(class_count({BP_F32, {1, 21, 8, 8}}), 0);
  EXPECT_EQ(class_count({BP_I64, {1, 10}}), 0);
}

TEST(Summary, RanksTheBestFiveWithNaNLast) {
  const auto is = [](std::int64_t index) { return Field(&RankedClass::index, index); };
  EXPECT_THAT(top_classes(tensor_of({BP_F32, {1, 6}}, {NAN, 1, 5, -3, 5, 2}), 0),
              ElementsAre(is(2), is(4), is(5), is(1), is(3)));
}

TEST(Summary, AppliesSoftmaxToLogitsButNotToProbabilities) {
  const HostTensor scores = tensor_of({BP_F64, {2, 2}}, {1000, 1000 + std::log(3), 0.9, 0.1});
  EXPECT_NEAR(top_classes(scores, 0)[0].probability, 0.75, 1e-9);
  EXPECT_EQ(top_classes(scores, 1)[0].probability, 0.9);
}

TEST(Conversion, RefusesAValueThatWouldBecomeInfinite) {
  EXPECT_THAT(
      [] {
        convert(tensor_of({BP_F64, {2}}, {INFINITY, 1e5}), BP_F16);
      },
      ThrowsMessage<Error>(HasSubstr("element 1 is too large for float16")));
}

TEST(Labels, AreTheSameHoweverAnEditorSavedThem) {
  const testing::TemporaryDirectory directory;
  for (const char* text : {"tench, Tinca\ncafé", "\xEF\xBB\xBFtench, Tinca\r\ncafé\r\n\r\n",
                           "\n tench, Tinca \r\rcafé\t\r"}) {
    testing::write_file(directory / "labels", text);
    EXPECT_THAT(read_labels(directory / "labels"), ElementsAre("tench, Tinca", "café"));
  }
  testing::write_file(directory / "labels", "\xFF\xFEt\0\n\0"s);
  EXPECT_THAT([&] { read_labels(directory / "labels"); }, ThrowsMessage<Error>(HasSubstr("UTF-8")));
}

TEST(Steps, NamesFromAModelStayText) {
  Step step;
  step.node = "a\x1B[2J\"\xFF";
  step.reason = "no such\nkernel";
  EXPECT_THAT(placement_table({step}), HasSubstr(R"(a\x1b[2J"\xff)"));
  EXPECT_THAT(placement_table({step}), HasSubstr("no such\\x0akernel"));
  EXPECT_THAT(trace_json({step}), HasSubstr("a\\u001b[2J\\\"\uFFFD"));
}

}  // namespace
}  // namespace backplane::cli
