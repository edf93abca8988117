// Makes plugin files and vendor libraries from the templates in fixtures/, and asks about them.
#pragma once

#include <gmock/gmock.h>

#include <backplane/host/report.hpp>
#include <functional>
#include <string>
#include <vector>

#include "platform/search_variable.hpp"
#include "platform/system.hpp"
#include "support/files.hpp"
#include "support/process.hpp"

#if defined(_WIN32)
#define DRIVER "nvcuda.dll"
#define C_LIBRARY "msvcrt.dll"
#else
#define DRIVER "libcuda.so.1"
#define C_LIBRARY "libm.so.6"
#endif

namespace backplane::testing {

using Texts = std::vector<std::string>;

struct PluginFixture {
  std::string name = "good";
  int priority = 1;
  Texts settings = {};  ///< "key=value"; see fixtures/plugin.cpp and fixtures/settings.h.
  std::string version = "1.0";
  std::string family = "cpu";
  int abi_major = 1;
  int abi_minor = 0;
  std::string features = {};
  std::string extra = {};     ///< Further members of the manifest, each after a comma.
  std::string manifest = {};  ///< Replaces the whole manifest.
  std::string build = "plain";
  std::string needs = {};  ///< The library that a "linked" or "origin" build links.

  std::string bytes() const;
  /// Gives the path.
  std::string write(const std::string& path) const;
};

/// Such as "libcudnn.so.9" or "cudnn64_9.dll".
std::string library_name(const std::string& name, int major);

/// The file's name becomes its soname.
std::string write_library(const std::string& path, const Texts& settings = {});
/// One that links `needs` in turn.
std::string write_middle_library(const std::string& path, const std::string& needs);

/// Versions are encoded as the vendor does.
void write_driver(const std::string& directory, Texts settings = {});
void write_cudnn(const std::string& directory, int version, int cuda);
/// The runtime, both parts of cuBLAS, and cuDNN 9.19.
void write_toolkit(const std::string& directory, int cuda);

/// It links cuDNN 9, and gives the version of the one that it got as its devices' memory.
PluginFixture cuda_fixture(int toolkit_major = 13, const std::string& targets = "\"sm_90\"");

/// The verdict on the file of that name.
Report::Plugin verdict_on(const Report& report, const std::string& file_name);
Texts codes_of(const Report::Plugin& plugin);

/// The message of the Error that the body must throw, with that status.
std::string failure_of(bp_status status, const std::function<void()>& body);

/// Runs assertions in a forked process, for those that change a process for good. On Windows the
/// test runs again in a new process, in the same directories, and skips to this call.
void in_child(const std::function<void()>& body);

/// The processes that left that stage's mark in a `marker` file.
std::vector<int> marks_of(const std::string& marker, const std::string& stage);

bool is_mapped(const std::string& part_of_path);

/// A plugin directory that holds one good plugin of the lowest priority, which must always survive
/// its neighbours.
class PluginDirectory : public ::testing::Test {
 protected:
  PluginDirectory();

  std::string add(const PluginFixture& plugin) const {
    return plugin.write(plugins / (plugin.name + SO));
  }
  Runtime runtime() const { return Runtime(options); }

  /// Expects the file to be refused for one reason, and the good plugin to be opened instead.
  /// Gives what was required and what was found.
  std::string refusal(const std::string& file_name, const std::string& code) const;

  /// Runs the command on this directory.
  ProcessResult doctor(const Texts& arguments, const Texts& environment = {},
                       const Texts& prefix = {}) const;

  TemporaryDirectory plugins;
  TemporaryDirectory scratch;
  std::string marker = scratch / "marker";
  RuntimeOptions options;
};

}  // namespace backplane::testing
