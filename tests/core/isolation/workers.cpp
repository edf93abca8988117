#include "workers.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "support/files.hpp"

namespace backplane::testing {
namespace {

struct Status {
  char state = 'X';
  pid_t parent = 0;
};

Status process_status(const std::string& process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + process + "/stat"), line);
  Status status;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> status.state >> status.parent;
  return status;
}

}  // namespace

RuntimeOptions fragile_runtime() {
  return {.plugin_paths = {build_path("tests/isolation"), build_path("lib/backplane")}};
}

DeviceOptions isolated(std::chrono::milliseconds deadline) {
  return {.isolated = true, .deadline = deadline};
}

Relu::Relu(Device opened)
    : device(std::move(opened)),
      queue(device.create_queue()),
      input(device.allocate(3 * sizeof(float))),
      output(device.allocate(3 * sizeof(float))) {
  Graph graph;
  graph.output(relu(graph.input({BP_F32, {3}})));
  plan = queue.prepare(graph);
}

bp_ticket Relu::start(const Floats& x) const {
  queue.write(input, x);
  return plan.run({input}, {output});
}

Floats Relu::operator()(const Floats& x) const {
  queue.wait(start(x));
  return queue.read<float>(output);
}

void Relu::verify() const {
  if ((*this)({-1, 2, 3}) != Floats{0, 2, 3}) throw std::logic_error("relu gave a wrong result");
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (std::isdigit(name[0]) != 0 && process_status(name).parent == parent) {
      children.push_back(std::stoi(name));
    }
  }
  return children;
}

pid_t worker_of(pid_t host) {
  const auto only_child = [](pid_t parent) {
    const std::vector<pid_t> children = children_of(parent);
    if (children.size() != 1) throw std::logic_error(concat(children.size(), " children, not 1"));
    return children.front();
  };
  return only_child(only_child(host));
}

bool is_running(pid_t process) {
  const char state = process_status(std::to_string(process)).state;
  return state != 'X' && state != 'Z';
}

bool has_mapped(pid_t process, const std::string& name) {
  return read_file(concat("/proc/", process, "/maps")).find(name) != std::string::npos;
}

bool eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 4000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

}  // namespace backplane::testing
