#include "workers.hpp"
// It needs <windows.h>.
#include <tlhelp32.h>

namespace backplane::testing {

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  HANDLE all = CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0);
  PROCESSENTRY32 each{};
  each.dwSize = sizeof each;
  for (BOOL more = Process32First(all, &each); more; more = Process32Next(all, &each)) {
    // A console's own process is a child too.
    const bool is_helper = std::string_view(each.szExeFile) == "backplane-helper.exe";
    if (is_helper && each.th32ParentProcessID == parent && process_exists(each.th32ProcessID)) {
      children.push_back(each.th32ProcessID);
    }
  }
  CloseHandle(all);
  return children;
}

pid_t worker_of(pid_t host) {
  const std::vector<pid_t> children = children_of(host);
  if (children.size() != 1) throw std::logic_error(concat(children.size(), " children, not 1"));
  return children.front();
}

}  // namespace backplane::testing
