// Backplane's side of compare.py, for the plugin that is its argument. peers.py has the protocol.
#include <iostream>
#include <optional>
#include <sstream>

#include "bench/model_inputs.hpp"
#include "bench/peak.hpp"
#include "bench/timing.hpp"
#include "bench/workload.hpp"
#include "run/file_bytes.hpp"
#include "run/npy.hpp"

namespace {

using namespace backplane;
using namespace backplane::cli;

/// A model that is ready to be timed.
struct Loaded {
  Loaded(const std::string& plugin, std::uint32_t threads, const std::string& path,
         const std::vector<std::string>& files)
      : runtime({.threads = threads}),
        device(runtime.open(plugin)),
        prepared(model_workload(runtime, path,
                                tensors_of(bench_inputs(Model::load(path).inputs(), files, {})),
                                BP_PRECISION_F32)
                     ->prepare(device)) {}

  Runtime runtime;
  Device device;
  Prepared prepared;
};

void serve(const std::string& plugin) {
  std::optional<Loaded> loaded;
  for (std::string line; std::getline(std::cin, line); std::cout << std::endl) {
    std::istringstream fields(line);
    std::vector<std::string> words;
    for (std::string word; std::getline(fields, word, '\t');) words.push_back(word);

    if (words.at(0) == "load") {
      loaded.emplace(plugin, std::stoi(words.at(1)), words.at(2),
                     std::vector(words.begin() + 4, words.end()));
      loaded->prepared();
      int index = 0;
      for (const HostTensor& output : loaded->prepared.results()) {
        write_bytes(concat(words[3], index++, ".npy"), {npy_header(output.type), output.view()});
      }
    } else if (words[0] == "time") {
      for (const double time : time_calls(loaded.value().prepared, std::stod(words.at(1)), 1)) {
        std::cout << time << ' ';
      }
    } else {
      std::cout << cpu_peak_gflops(1);
    }
  }
}

}  // namespace

int main(int count, char** words) try {
  serve(count > 1 ? words[1] : "cpu");
} catch (const std::exception& error) {
  std::cerr << "compare_worker: " << error.what() << '\n';
  return 1;
}
