// `backplane run` as a user meets it, on the demo's classifier.

#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>

#include "run/npy.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

namespace backplane::cli {
namespace {

using namespace backplane::testing;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using Words = std::vector<std::string>;

class RunCommand : public ::testing::Test {
 protected:
  static ProcessResult run(const Words& words, Words command = {}) {
    command.insert(command.end(), {build_path("bin/backplane"), "run"});
    command.insert(command.end(), words.begin(), words.end());
    return run_process(command);
  }

  std::string file(const std::string& name, std::string_view bytes) const {
    write_file(directory_ / name, bytes);
    return directory_ / name;
  }

  std::string ramp(const std::string& name, const TensorType& type) const {
    HostTensor tensor(type);
    for (std::int64_t i = 0; i < type.count(); ++i) tensor.set(i, static_cast<double>(i % 16) / 16);
    return file(name, concat(npy_header(type), tensor.view()));
  }

  HostTensor output(const std::string& folder) const {
    return parse_npy(read_file(directory_ / (folder + "/output_0.npy")));
  }

  const TemporaryDirectory directory_;
  const std::string model_ = source_path("examples/demo/classifier.onnx");
  const std::string boot_ = source_path("examples/demo/ankle_boot.png");
  const std::string labels_ = source_path("examples/demo/labels.txt");
};

TEST_F(RunCommand, NamesWhatAPictureShows) {
  const ProcessResult result = run({model_, "--input", boot_, "--labels", labels_});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, ContainsRegex("probability\n +9 +\\S+ +\\S+%  Ankle boot\n"));
  EXPECT_EQ(std::ranges::count(result.out, '%'), 5);
}

TEST_F(RunCommand, ConvertsFloat64WithANoteAndTheSameResult) {
  const ProcessResult single =
      run({model_, "--input", "image=" + ramp("a=b.npy", {BP_F32, {3, 1, 28, 28}}), "--output-dir",
           directory_ / "new/single"});
  const ProcessResult twice = run({model_, "--input", ramp("c=d.npy", {BP_F64, {3, 1, 28, 28}}),
                                   "--output-dir", directory_ / "double"});
  ASSERT_EQ(single.status, 0) << single.err;
  EXPECT_EQ(single.err, "");
  EXPECT_THAT(twice.err, HasSubstr("from float64 to float32"));
  EXPECT_EQ(output("double").type, (TensorType{BP_F32, {3, 10}}));
  EXPECT_EQ(output("double").bytes, output("new/single").bytes);
}

TEST_F(RunCommand, ExplainsAModelWithoutInputs) {
  const ProcessResult result =
      run({model_, "--explain", "--no-fallback", "--device", "cpu_generic"});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr("image: float32[batch, 1, 28, 28]"));
  EXPECT_THAT(result.out, HasSubstr("scores: float32[batch, 10]"));
  EXPECT_THAT(result.out, ContainsRegex("Conv +cpu_generic:0"));
}

TEST_F(RunCommand, WritesATraceOfTheSteps) {
  const ProcessResult result = run({model_, "--input", boot_, "--profile", directory_ / "trace"});
  ASSERT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(read_file(directory_ / "trace"), HasSubstr(R"("cat":"Conv","ph":"X")"));
}

TEST_F(RunCommand, EachMistakeGivesOneMessageAndStatusOne) {
  const std::string whole = read_file(model_);
  const std::string pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n";
  const std::pair<Words, const char*> cases[] = {
      {{directory_ / "absent.onnx", "--input", boot_}, no_file_words},
      {{file("half.onnx", whole.substr(0, whole.size() / 2)), "--input", boot_}, "cut"},
      {{file("pointer.onnx", pointer), "--input", boot_}, "Git LFS"},
      {{boot_, "--input", boot_}, "not a model"},
      {{model_}, "needs 'image' (float32[batch, 1, 28, 28])"},
      {{model_, "--input", "picture=" + boot_}, "no input 'picture'; it takes 'image'"},
      {{model_, "--input", "image=" + boot_, "--input", "image=" + boot_}, "given twice"},
      {{model_, "--input", boot_, "--input", boot_}, "no input is left"},
      {{model_, "--input", directory_ / "absent.npy"}, "No such file"},
      {{model_, "--input", directory_.path()}, "Is a directory"},
      {{model_, "--input", file("empty.npy", "")}, "it is empty"},
      {{model_, "--input", file("pointer.pb", pointer)}, "Git LFS"},
      {{model_, "--input", file("arrays.npz", "PK\3\4")}, "numpy.save"},
      {{model_, "--input", file("photo.jpg", "....ftypheic")}, "HEIC"},
      {{model_, "--input", labels_}, "not a .npy file"},
      {{model_, "--input", ramp("ints.npy", {BP_I64, {1, 1, 28, 28}})},
       "holds int64[1, 1, 28, 28]"},
      {{model_, "--input", ramp("small.npy", {BP_F64, {1, 1, 14, 14}})}, "[1, 1, 14, 14]"},
      {{model_, "--input", ramp("flat.npy", {BP_F32, {28, 28}})}, "[28, 28]"},
      {{model_, "--input", boot_, "--labels", file("two.txt", "a\nb\n")}, "has 2 labels"},
      {{model_, "--input", boot_, "--labels", file("latin.txt", "caf\xE9\n")}, "not UTF-8"},
      {{model_, "--input", boot_, "--output-dir", file("taken", "")}, "cannot make the directory"},
      {{model_, "--input", boot_, "--device", "abacus"}, "abacus"},
  };
  for (const auto& [words, message] : cases) {
    const ProcessResult result = run(words);
    EXPECT_EQ(result.status, 1) << message;
    EXPECT_THAT(result.err, HasSubstr(message));
    EXPECT_THAT(result.err, Not(HasSubstr("\nbackplane:")));
    EXPECT_EQ(result.out, "") << message;
  }
}

#if !defined(_WIN32)
TEST_F(RunCommand, AWritePastTheLimitOnAFilesSizeIsAnErrorThatLeavesTheOldFile) {
  const std::string batch = ramp("batch.npy", {BP_F32, {64, 1, 28, 28}});
  const std::string old = file("elsewhere/old.npy", "precious");
  std::filesystem::create_directory(directory_ / "out");
  std::filesystem::create_symlink(old, directory_ / "out/output_0.npy");
  // The limit is 512 or 1024 bytes, by the shell. The report alone would pass it.
  const ProcessResult result =
      run({model_, "--input", batch, "--output-dir", directory_ / "out"},
          {"/bin/sh", "-c", R"(ulimit -f 1; "$@" 2>&1 | tail -n 1)", "sh"});
  EXPECT_THAT(result.out, HasSubstr("File too large"));
  EXPECT_EQ(read_file(old), "precious");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory_ / "elsewhere"), {}), 1);
}
#endif

TEST_F(RunCommand, TakesNamesThatAreNotAscii) {
  const std::string model = file("模型 😀/é.onnx", read_file(model_));
  const ProcessResult result = run(
      {model, "--input", file("画像.png", read_file(boot_)), "--output-dir", directory_ / "結果"});
  EXPECT_EQ(result.status, 0) << result.err;
  EXPECT_THAT(result.out, HasSubstr("結果"));
  EXPECT_THAT(read_file(directory_ / "結果/output_0.npy"), HasSubstr("NUMPY"));
}

TEST_F(RunCommand, WrongUsageGivesStatusTwo) {
  EXPECT_EQ(run({}).status, 2);
  EXPECT_EQ(run({model_, "--inptu", boot_}).status, 2);
  EXPECT_EQ(run({model_, "--input", boot_, "--device", "cpu:x"}).status, 2);
  EXPECT_EQ(run({model_, "--input", boot_, "--threads", "5000"}).status, 2);
}

TEST_F(RunCommand, UnexpectedWordsAreListedAsTheyWereTyped) {
  EXPECT_THAT(run({model_, "--inptu", "a.png", "b.png"}).err, HasSubstr("--inptu a.png b.png"));
}

#if defined(__x86_64__) && defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)
TEST_F(RunCommand, ACpuWithoutAvx2IsToldWhyAndGetsTheSameAnswer) {
  const std::string qemu = "/usr/bin/qemu-x86_64";
  if (!std::filesystem::exists(qemu)) GTEST_SKIP() << "needs qemu-user";
  ASSERT_EQ(run({model_, "--input", boot_, "--output-dir", directory_ / "native"}).status, 0);
  for (const std::string cpu : {"Nehalem", "qemu64"}) {
    const ProcessResult old = run({model_, "--input", boot_, "--output-dir", directory_ / "old",
                                   "--device", "cpu", "--explain"},
                                  {qemu, "-cpu", cpu + ",check=off"});
    ASSERT_EQ(old.status, 0) << old.err;
    EXPECT_THAT(old.out, HasSubstr("device  cpu_generic:0"));
    EXPECT_THAT(old.out, ContainsRegex("cpu_avx2[^\n]*(avx2|AVX2)"));
    const HostTensor expected = output("native");
    const HostTensor found = output("old");
    for (int index = 0; index < 10; ++index) EXPECT_NEAR(found.at(index), expected.at(index), 1e-4);
  }
}
#endif

}  // namespace
}  // namespace backplane::cli
