// A tour for `make demo`: the plugins' verdicts, inference, training, and the order of a shutdown.

#include <algorithm>
#include <atomic>
#include <backplane/abi/path.hpp>
#include <backplane/nn.hpp>
#include <backplane/train.hpp>
#include <chrono>
#include <cstdio>
#include <fstream>

namespace {

namespace bp = backplane;
using Path = std::filesystem::path;

constexpr std::int64_t side = 28;
constexpr std::int64_t area = side * side;

struct Pictures {
  std::vector<float> pixels;
  std::vector<std::int64_t> labels;

  std::int64_t count() const { return std::ssize(labels); }

  /// The pictures and then their labels.
  std::vector<bp::Argument> batch(std::int64_t first, std::int64_t size) const {
    return {{{size, 1, side, side}, bp::Span<const float>(&pixels[first * area], size * area)},
            {{size}, bp::Span<const std::int64_t>(&labels[first], size)}};
  }
};

Pictures read_pictures(const Path& path) {
  Pictures pictures;
  std::ifstream file(path, std::ios::binary);
  for (unsigned char record[1 + area]; file.read(reinterpret_cast<char*>(record), sizeof record);) {
    pictures.labels.push_back(record[0]);
    for (const float pixel : bp::Span<unsigned char>(record + 1, area)) {
      pictures.pixels.push_back(pixel / 255);
    }
  }
  if (pictures.count() == 0 || file.gcount() != 0) {
    throw std::runtime_error(path.string() + " is missing or cut");
  }
  return pictures;
}

std::vector<std::string> read_lines(const Path& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path.string() + " is missing");
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  return lines;
}

void show_verdicts(const bp::Runtime& runtime) {
  std::puts("1. Each plugin is read, judged against this machine, and tried in another process.\n");
  for (const bp::Report::Plugin& plugin : bp::Report(runtime).plugins()) {
    const std::string name = plugin.name.empty() ? plugin.file : plugin.name;
    std::printf("   %-12s %s\n", name.c_str(), plugin.accepted ? "accepted" : "refused");
    for (const bp::Report::Reason& reason : plugin.reasons) {
      std::printf("     needs %s\n     found %s\n", reason.required.c_str(), reason.found.c_str());
    }
  }
}

/// Side by side. A character is twice as tall as it is wide, so it stands for two pixels.
void draw(const Pictures& pictures, std::int64_t count) {
  constexpr std::string_view shades = " .:-=+*#%@";
  for (std::int64_t y = 0; y < side; y += 2) {
    std::string line;
    for (std::int64_t index = 0; index < count; ++index) {
      line += "   ";
      const float* row = &pictures.pixels[index * area + y * side];
      for (std::int64_t x = 0; x < side; ++x) {
        line += shades[static_cast<std::size_t>((row[x] + row[x + side]) / 2 * 9.99F)];
      }
    }
    std::puts(line.c_str());
  }
}

void classify(const bp::Session& session, const Pictures& test,
              const std::vector<std::string>& names) {
  std::printf("\n2. A trained ONNX model names clothes from Fashion-MNIST on %s.\n\n",
              session.device().id().c_str());
  const std::vector<bp::Result> results = session.run({test.batch(0, test.count())[0]});
  const std::int64_t classes = results[0].shape().back();
  std::vector<std::int64_t> guesses;
  int right = 0;
  for (const std::int64_t label : test.labels) {
    const float* scores = &results[0].values<float>()[guesses.size() * classes];
    guesses.push_back(std::max_element(scores, scores + classes) - scores);
    right += guesses.back() == label;
  }

  const std::int64_t shown = std::min<std::int64_t>(3, test.count());
  draw(test, shown);
  for (std::int64_t index = 0; index < shown; ++index) {
    const char* outcome = guesses[index] == test.labels[index] ? " (right)" : " (wrong)";
    std::printf("   %-28s", (names.at(guesses[index]) + outcome).c_str());
  }
  std::printf("\n\n   %d of %zu test pictures are named rightly.\n", right, guesses.size());
}

bp::Trainer train(const bp::Device& device, const Pictures& pictures, const Pictures& test) {
  std::printf("\n3. The same network learns from scratch, on just %zu pictures.\n\n",
              pictures.labels.size());
  using namespace bp::layers;
  const Layer network = sequential({convolution(16, 3), relu, max_pool(2), convolution(32, 3), relu,
                                    max_pool(2), flatten, linear(10)});
  constexpr std::int64_t batch = 32;
  bp::Trainer trainer(device, network, {BP_F32, {batch, 1, side, side}}, {bp::adamw(0.01)});

  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch <= 5; ++epoch) {
    for (std::int64_t first = 0; epoch > 0 && first < pictures.count(); first += batch) {
      trainer.step(pictures.batch(first, std::min(batch, pictures.count() - first)));
    }
    const auto [loss, accuracy] = trainer.evaluate(test.batch(0, test.count()));
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("   epoch %d   test loss %.3f   accuracy %4.1f%%   %.2f s\n", epoch, loss,
                100 * accuracy, elapsed.count());
  }
  return trainer;
}

void tour(const Path& folder) {
  const Pictures training = read_pictures(folder / "train.bin");
  const Pictures test = read_pictures(folder / "test.bin");
  const std::vector<std::string> names = read_lines(folder / "labels.txt");

  static std::atomic<bool> show_log = false;
  const bp_log_callback log = [](void*, bp_log_level, const char* text) {
    if (show_log) std::printf("   %s\n", text);
  };
  const bp::Runtime runtime({.log = log, .log_level = BP_LOG_INFO});
  show_verdicts(runtime);

  const bp::Device device = runtime.open();
  const bp::Session session(device, bp::to_utf8(folder / "classifier.onnx"));
  classify(session, test, names);
  const bp::Trainer trainer = train(device, training, test);

  std::puts("\n4. The runtime shuts down in order, though the session and the trainer live on.\n");
  show_log = true;
  runtime.shutdown();
  try {
    session.run({test.batch(0, 1)[0]});
  } catch (const bp::Error& error) {
    std::printf("\n   A late call is an error, not a crash: %s\n", error.what());
  }
}

}  // namespace

int main(int count, char** words) try {
  tour(bp::to_path(count > 1 ? words[1] : "examples/demo"));
} catch (const std::exception& error) {
  std::fprintf(stderr, "backplane_demo: %s\n", error.what());
  return 1;
}
