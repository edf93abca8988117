#pragma once

#include <gmock/gmock.h>

#include <cstdlib>

#include "nn/onnx_builder.hpp"
#include "support/failure.hpp"
#include "support/files.hpp"

namespace backplane::testing {

using Floats = std::vector<float>;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Has cpu_generic, and the two plugins made from picky_plugin.cpp.
inline Runtime make_runtime() {
  return Runtime({.plugin_paths = {build_path("lib/backplane/libbackplane_cpu_generic.so"),
                                   build_path("tests/picky")},
                  .threads = 2,
                  .skip_trials = true,
                  .load_in_place = true});
}

inline Model parse(const std::string& bytes) { return Model::parse(bytes.data(), bytes.size()); }

inline Floats values_of(const Result& result) {
  const Span<float> values = result.values<float>();
  return {values.begin(), values.end()};
}

/// The first output of a model with one input, on cpu_generic.
inline Floats run_once(const Model& model, const Shape& shape, const Floats& x) {
  return values_of(Session(make_runtime().open("cpu_generic"), model).run({{shape, x}})[0]);
}

/// Sets a variable of the environment for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

}  // namespace backplane::testing
