#pragma once

#include <backplane/host/runtime.hpp>
#include <functional>

#include "conformance/problem.hpp"

namespace backplane::conformance {

/// The plugin under test, and how to open it.
struct Target {
  RuntimeOptions runtime;  ///< Its one plugin path is the plugin's file.
  std::string request;
  DeviceOptions device;
};

/// What a case works with. Most share one device and one queue.
class Subject {
 public:
  explicit Subject(const Target& target) : target_(target) {}
  virtual ~Subject() = default;

  const Target& target() const { return target_; }
  /// These open the plugin if it is not open.
  const Device& device();
  const Queue& queue();
  void close();

  /// What the case is doing now, and with which graph, for the report if it fails or crashes.
  virtual void set_stage(const std::string& stage) = 0;
  virtual void set_graph(const std::string& listing) = 0;

 private:
  const Target& target_;
  Device device_;
  Queue queue_;
};

/// Thrown by a case that does not apply to the plugin. Any other exception is a failure.
struct Declined {
  std::string reason;
};

struct Case {
  /// Such as "conv/float32/7". The part before the first slash is its group.
  std::string name;
  std::function<void(Subject&)> run;
};

/// How to make up one problem. The device is there to be asked what it accepts.
struct Recipe {
  std::string name;
  bp_element element;
  bp_precision precision;
  int variant;
  std::function<void(Problem&, const Device&)> build;

  Problem make(std::uint64_t seed, const Device& device) const;
};

/// Adds `count` recipes named after the group and the element type, or the precision if it is not
/// the default.
void add_recipes(std::vector<Recipe>& recipes, const std::string& group, bp_element element,
                 bp_precision precision, int count, const decltype(Recipe::build)& build);

std::vector<Recipe> operator_recipes();
std::vector<Recipe> graph_recipes();
/// Makes up a problem for an operator of the class BP_CLASS_QUANTIZATION.
void quantized_problem(Problem& p, bp_op op);
/// Likewise for CACHED_ATTENTION, CACHE_UPDATE and ROTARY.
void decoder_problem(Problem& p, bp_op op);
/// Likewise for the class BP_CLASS_TRAINING.
void training_problem(Problem& p, bp_op op);
std::vector<Case> lifecycle_cases(std::uint64_t seed);

/// In the order in which they run.
std::vector<Case> all_cases(std::uint64_t seed);

}  // namespace backplane::conformance
