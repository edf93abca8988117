#include <map>
#include <system_error>

#include "support/files.hpp"
#include "support/process.hpp"

namespace backplane::testing {
namespace {

/// As the C library will split it again.
std::string quoted(const std::string& word) {
  std::string text = "\"";
  std::size_t backslashes = 0;
  for (const char letter : word) {
    if (letter == '"') text.append(backslashes + 1, '\\');
    backslashes = letter == '\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, '\\') + "\" ";
}

std::wstring wide(const std::string& text) { return to_path(text).wstring(); }

std::wstring environment_block(const std::vector<std::string>& added) {
  std::map<std::wstring, std::wstring> entries;
  const auto add = [&](const std::wstring& entry) {
    entries[entry.substr(0, entry.find(L'=', 1))] = entry;
  };
  wchar_t* const own = GetEnvironmentStringsW();
  for (const wchar_t* entry = own; *entry != 0; entry += wcslen(entry) + 1) add(entry);
  FreeEnvironmentStringsW(own);
  for (const std::string& entry : added) add(wide(entry));
  std::wstring block;
  for (const auto& [name, entry] : entries) block += entry + L'\0';
  return block;
}

std::string text_of(const std::string& path) {
  std::string text = read_file(path);
  std::erase(text, '\r');
  return text;
}

}  // namespace

ProcessResult run_process(const std::vector<std::string>& command,
                          const std::vector<std::string>& environment) {
  std::string line;
  for (const std::string& word : command) line += quoted(word);
  const TemporaryDirectory streams;
  SECURITY_ATTRIBUTES inheritable{sizeof inheritable, nullptr, TRUE};
  const auto create = [&](const char* name) {
    return CreateFileA((streams / name).c_str(), GENERIC_WRITE, FILE_SHARE_READ, &inheritable,
                       CREATE_NEW, 0, nullptr);
  };
  STARTUPINFOW start{};
  start.cb = sizeof start;
  start.dwFlags = STARTF_USESTDHANDLES;
  start.hStdOutput = create("out");
  start.hStdError = create("err");
  PROCESS_INFORMATION child{};
  const BOOL started =
      CreateProcessW(nullptr, wide(line).data(), nullptr, nullptr, TRUE, CREATE_UNICODE_ENVIRONMENT,
                     environment_block(environment).data(), nullptr, &start, &child);
  const auto error = static_cast<int>(GetLastError());
  for (HANDLE each : {start.hStdOutput, start.hStdError}) CloseHandle(each);
  if (!started) throw std::system_error(error, std::system_category(), command.front());

  // A host that hangs at its exit is to fail its test, and not to outlive it.
  constexpr DWORD patience_ms = 500'000;
  if (WaitForSingleObject(child.hProcess, patience_ms) != WAIT_OBJECT_0) {
    TerminateProcess(child.hProcess, WAIT_TIMEOUT);
  }
  DWORD status = 0;
  GetExitCodeProcess(child.hProcess, &status);
  for (HANDLE each : {child.hProcess, child.hThread}) CloseHandle(each);
  return {static_cast<int>(status), text_of(streams / "out"), text_of(streams / "err")};
}

}  // namespace backplane::testing
