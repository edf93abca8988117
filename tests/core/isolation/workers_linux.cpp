#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/files.hpp"
#include "workers.hpp"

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

}  // namespace backplane::testing
