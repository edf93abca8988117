#pragma once

#include <backplane/train/network.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "onnx/export/exporter.hpp"
#include "train/definition.hpp"

namespace backplane::train {

/// How a weight starts.
struct Initializer {
  bp_initializer kind = BP_INIT_CONSTANT;
  double scale = 0;
};

/// A network that is a function of the host's.
class TracedNetwork final : public Definition {
 public:
  /// Traces the network once, to learn its weights.
  TracedNetwork(const bp_network& network, const WeightChoices& choices);
  ~TracedNetwork() override;

  /// Once it is set, destroying this releases the host's pointer. It is shared, since a shutdown
  /// may destroy a trainer as soon as that has a handle.
  std::shared_ptr<std::atomic<bool>> owns_user() const { return owns_user_; }

  nn::Tensor initial_value(std::size_t weight, std::uint64_t seed) const override;
  Forward trace(Span<const TensorType> inputs, Mode mode) override;
  std::string to_onnx(const std::vector<nn::Tensor>& values) override {
    return to_onnx(values, {});
  }
  std::string to_onnx(const std::vector<nn::Tensor>& values, const nn::ExportTarget& target);

 private:
  friend class Trace;

  bp_network network_;
  std::vector<TensorType> examples_;
  std::vector<Initializer> initializers_;
  std::map<std::string, std::size_t> indices_;
  bool has_all_weights_ = false;
  std::shared_ptr<std::atomic<bool>> owns_user_ = std::make_shared<std::atomic<bool>>();
};

/// One call of the host's function. See <backplane/train/network.h>.
class Trace {
 public:
  Trace(TracedNetwork& network, Span<const TensorType> inputs, Mode mode);

  Value value(std::uint32_t id) const { return {forward_.program.graph.handle(), id}; }
  bool has_float16() const;
  Value weight(const std::string& name, const Shape& shape, Initializer initializer);
  Value dropout(Value x, double ratio);
  Value batch_norm(const std::string& name, Value x, double momentum, double epsilon);

  /// With a check of each index and integer divisor, as the exported model would have.
  Forward take_forward();
  nn::TracedGraph take_for_export();

 private:
  void call_host(std::size_t input_count);
  std::string describe(NodeView node) const;
  std::size_t declare(const Weight& weight, Initializer initializer);

  TracedNetwork& network_;
  Mode mode_;
  Forward forward_;
  std::vector<Value> weights_;
  Value key_;
  std::int64_t dropouts_ = 0;
  std::map<std::uint32_t, nn::LayerMark> marks_;
};

/// What a bp_trace names. The host may keep the handle, or be in a call on another thread, when the
/// trace ends.
struct TraceObject {
  static constexpr const char* kind_name = "trace";
  struct Shared {
    std::mutex mutex;
    Trace* trace = nullptr;
  };
  std::shared_ptr<Shared> shared;
};

}  // namespace backplane::train
