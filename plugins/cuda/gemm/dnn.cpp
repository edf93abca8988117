// Convolutions through cuDNN's graph API. This file must compile to the same code against the
// headers of every cuDNN 9, since the manifest accepts them all. .ci/cudnn.sh checks that.
#include <cudnn.h>

#include <mutex>

#include "gemm/gemm.hpp"

namespace backplane::cuda {
namespace {

void check_dnn(cudnnStatus_t code, const char* action) {
  if (code == CUDNN_STATUS_SUCCESS) return;
  char detail[512] = {};
  cudnnGetLastErrorString(detail, sizeof detail);
  const bool is_memory = code == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
                         code == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED;
  fail(is_memory ? BP_OUT_OF_MEMORY : BP_FAILED, "cuDNN failed while ", action, ": ",
       cudnnGetErrorString(code), " (", &detail[0], ")");
}

/// One of cuDNN's descriptors. It keeps those that it refers to alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    check_dnn(cudnnBackendCreateDescriptor(type, &raw), "making a descriptor");
    raw_.reset(raw, cudnnBackendDestroyDescriptor);
  }

  cudnnBackendDescriptor_t raw() const { return raw_.get(); }

  using Name = cudnnBackendAttributeName_t;

  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, const T* values, std::size_t count) {
    return note(
        cudnnBackendSetAttribute(raw(), name, type, static_cast<std::int64_t>(count), values));
  }
  template <class T>
  Descriptor& set(Name name, cudnnBackendAttributeType_t type, T value) {
    return set(name, type, &value, 1);
  }
  Descriptor& set(Name name, Ints values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  Descriptor& link(Name name, Span<const Descriptor> parts) {
    std::vector<cudnnBackendDescriptor_t> raws;
    for (const Descriptor& part : parts) {
      note(part.status_);
      raws.push_back(part.raw());
      parts_.push_back(part);
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws.data(), raws.size());
  }
  Descriptor& finalize() { return *this ? note(cudnnBackendFinalize(raw())) : *this; }

  /// False if cuDNN has turned down this descriptor or one of its parts.
  explicit operator bool() const { return status_ == CUDNN_STATUS_SUCCESS; }
  cudnnStatus_t status() const { return status_; }

  /// Fills the values, and gives how many there were.
  template <class T>
  std::size_t get(Name name, cudnnBackendAttributeType_t type, Span<T> values) const {
    const auto room = static_cast<std::int64_t>(values.size());
    std::int64_t count = 0;
    const cudnnStatus_t code =
        cudnnBackendGetAttribute(raw(), name, type, room, &count, values.data());
    return code == CUDNN_STATUS_SUCCESS ? static_cast<std::size_t>(std::min(count, room)) : 0;
  }
  std::int64_t integer(Name name) const {
    std::int64_t value = 0;
    get<std::int64_t>(name, CUDNN_TYPE_INT64, {&value, 1});
    return value;
  }
  std::vector<Descriptor> children(Name name, cudnnBackendDescriptorType_t type,
                                   std::size_t most) const {
    std::vector<Descriptor> found;
    std::vector<cudnnBackendDescriptor_t> raws;
    for (std::size_t i = 0; i < most; ++i) raws.push_back(found.emplace_back(type).raw());
    const std::size_t count =
        get<cudnnBackendDescriptor_t>(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws);
    found.erase(found.begin() + static_cast<std::ptrdiff_t>(count), found.end());
    return found;
  }

 private:
  Descriptor& note(cudnnStatus_t code) {
    if (*this) status_ = code;
    return *this;
  }

  std::vector<Descriptor> parts_;
  std::shared_ptr<void> raw_;
  cudnnStatus_t status_ = CUDNN_STATUS_SUCCESS;
};

cudnnDataType_t data_type(bp_element element) {
  if (element == BP_F16) return CUDNN_DATA_HALF;
  if (element == BP_BF16) return CUDNN_DATA_BFLOAT16;
  return element == BP_F64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

/// Real tensors are known by their place among the operands, and virtual ones come after them.
Descriptor tensor(const Layout& layout, std::int64_t id) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(layout.element))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, {id + 1})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, {vector_bytes})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id > Gemm::of_workspace)
      .finalize();
}

/// What cuDNN calls the parts of a convolution or of one of its gradients.
struct Names {
  cudnnBackendDescriptorType_t operation;
  Descriptor::Name a, b, y, convolution, alpha, beta;
};

Names names_of(bp_op op) {
  if (op == BP_OP_CONV) {
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
  }
  if (op == BP_OP_CONV_INPUT_GRAD) {
    return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
            CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
  }
  return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
          CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
}

Descriptor convolution(const Gemm& gemm, const Descriptor& result) {
  const Window& window = gemm.window;
  const bp_element working = compute_element(gemm.y.element);
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(working))
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, {static_cast<std::int64_t>(window.size.size())})
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pads_before)
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pads_after)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilations)
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.strides)
          .finalize();
  const Names names = names_of(gemm.op);
  Descriptor operation(names.operation);
  operation.link(names.a, {tensor(gemm.a, Gemm::of_a)})
      .link(names.b, {tensor(gemm.b, Gemm::of_b)})
      .link(names.y, {result})
      .link(names.convolution, {geometry});
  if (working == BP_F64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  }
  return operation.finalize();
}

/// The convolution and its epilogue, in the order that the precompiled fused engines know.
Descriptor operation_graph(const Gemm& gemm, cudnnHandle_t handle) {
  Layout between = gemm.y;
  between.element = compute_element(between.element);
  int left = (gemm.residual ? 1 : 0) + (gemm.bias ? 1 : 0) + (gemm.epilogue.activation ? 1 : 0);
  const auto next_result = [&] {
    const int after = left--;
    return after == 0 ? tensor(gemm.y, Gemm::of_y) : tensor(between, Gemm::of_workspace + after);
  };
  Descriptor value = next_result();
  std::vector<Descriptor> operations{convolution(gemm, value)};
  const auto apply = [&](cudnnPointwiseMode_t mode, Span<const Descriptor> other) {
    Descriptor function(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
      function.set(CUDNN_ATTR_POINTWISE_NAN_PROPAGATION, CUDNN_TYPE_NAN_PROPOGATION,
                   CUDNN_PROPAGATE_NAN);
    }
    function.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
        .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, data_type(between.element))
        .finalize();
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
        .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {value});
    if (!other.empty()) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, other);
    value = next_result();
    operations.push_back(operation.link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {value}).finalize());
  };
  if (gemm.residual) apply(CUDNN_POINTWISE_ADD, {tensor(gemm.y, Gemm::of_residual)});
  if (gemm.bias) {
    Shape shape = Shape::filled(gemm.y.rank(), 1);
    shape[1] = gemm.y.shape[1];
    const Layout bias = Layout::dense(gemm.y.element, shape, channels_last(shape.size()));
    apply(CUDNN_POINTWISE_ADD, {tensor(bias, Gemm::of_bias)});
  }
  if (gemm.epilogue.activation.kind == Activation::relu) apply(CUDNN_POINTWISE_RELU_FWD, {});
  if (gemm.epilogue.activation.kind == Activation::gelu_tanh)
    apply(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, {});
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .finalize();
}

template <class Note>
std::vector<Note> notes_of(const Descriptor& engine, Descriptor::Name name,
                           cudnnBackendAttributeType_t type) {
  constexpr std::size_t room = 64;  // The headers' own counts grow from release to release.
  std::vector<Note> notes(room);
  std::int64_t count = 0;
  check_dnn(cudnnBackendGetAttribute(engine.raw(), name, type, room, &count, notes.data()),
            "describing an engine");
  notes.resize(static_cast<std::size_t>(count));
  return notes;
}

/// Leaves out engines that lose accuracy, those that mix pixels from beyond a window into its
/// result, as Winograd and FFT do, and those that compile at run time, which takes about a second
/// for each shape.
bool is_acceptable(const Descriptor& engine, const Gemm& gemm) {
  const auto habits = notes_of<cudnnBackendBehaviorNote_t>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                           CUDNN_TYPE_BEHAVIOR_NOTE);
  if (std::count(habits.begin(), habits.end(), CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) != 0) {
    return false;
  }
  const auto notes = notes_of<cudnnBackendNumericalNote_t>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                           CUDNN_TYPE_NUMERICAL_NOTE);
  // The one engine without tensor cores that fuses a grouped convolution is up to 30 times slower
  // than a plain one and a pass of our own.
  if (gemm.groups > 1 && gemm.has_epilogue() &&
      std::count(notes.begin(), notes.end(), CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == 0) {
    return false;
  }
  return std::none_of(notes.begin(), notes.end(), [&](cudnnBackendNumericalNote_t note) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) {
      return gemm.a.element == BP_F32 && !gemm.allows_tf32;
    }
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 ||
           note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
  });
}

/// The configurations that cuDNN's heuristics suggest, best first. Each takes 0.1 ms to fetch, and
/// one of the first is nearly always taken, so the others wait until they are asked for.
class Ranking {
 public:
  static constexpr std::size_t most = 24;

  Ranking(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
    heuristics_.link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  }

  /// Null past the last one.
  const Descriptor* at(std::size_t place) {
    if (asked_for_ == 0) heuristics_.finalize();
    if (place >= asked_for_) {
      asked_for_ = place < few ? few : most;
      if (heuristics_) {
        found_ = heuristics_.children(CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                      CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, asked_for_);
      }
    }
    return place < found_.size() ? &found_[place] : nullptr;
  }

 private:
  static constexpr std::size_t few = 3;

  Descriptor heuristics_{CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR};
  std::vector<Descriptor> found_;
  std::size_t asked_for_ = 0;
};

class ExecutionPlan {
 public:
  ExecutionPlan(Descriptor graph, Descriptor plan)
      : graph_(std::move(graph)), plan_(std::move(plan)) {}

  void launch(const LaunchContext& context, Span<const Tensor> operands) {
    Shape ids;
    std::vector<void*> addresses;
    for (int operand = 0; operand < Gemm::of_workspace; ++operand) {
      if (!operands[operand]) continue;
      ids.push_back(operand + 1);
      addresses.push_back(operands[operand].data);
    }
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses.data(),
             addresses.size())
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
             operands[Gemm::of_workspace].data)
        .finalize();
    check_dnn(pack.status(), "binding a convolution");
    cudnnHandle_t handle = context.libraries->dnn();
    check_dnn(cudnnSetStream(handle, context.handle), "binding a convolution");
    const std::lock_guard lock(mutex_);
    check_dnn(cudnnBackendExecute(handle, plan_.raw(), pack.raw()), "running a convolution");
  }

 private:
  Descriptor graph_, plan_;
  std::mutex mutex_;  ///< Not every engine's plan may be launched from two threads at once.
};

std::optional<Kernel> build(const Gemm& gemm, const Descriptor& graph,
                            const Descriptor& configuration, cudnnHandle_t handle) {
  const std::vector<Descriptor> engine =
      configuration.children(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1);
  if (engine.empty() || !is_acceptable(engine[0], gemm)) return std::nullopt;
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
      .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configuration});
  if (!plan.finalize()) return std::nullopt;
  const std::int64_t workspace = plan.integer(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  // Some engines unfold the whole input, for little or no gain.
  const std::int64_t operands = span_bytes(gemm.a) + span_bytes(gemm.b) + span_bytes(gemm.y);
  if (workspace > 2 * operands + (std::int64_t{32} << 20)) return std::nullopt;
  return Kernel{
      concat("cudnn ", engine[0].integer(CUDNN_ATTR_ENGINE_GLOBAL_INDEX)), workspace,
      [shared = std::make_shared<ExecutionPlan>(graph, plan)](
          const LaunchContext& context, Span<const Tensor> t) { shared->launch(context, t); }};
}

}  // namespace

cudnnContext* Libraries::dnn() {
  if (!dnn_) {
    cudnnHandle_t handle = nullptr;
    check_dnn(cudnnCreate(&handle), "starting");
    dnn_.reset(handle, cudnnDestroy);
  }
  return dnn_.get();
}

int dnn_version() { return static_cast<int>(cudnnGetVersion()); }

Candidates dnn_candidates(const Gemm& gemm, Libraries& libraries) {
  if (gemm.op == BP_OP_MATMUL || !gemm.has_vendor_epilogue() || !gemm.is_regular()) return {};
  cudnnHandle_t handle = libraries.dnn();
  const Descriptor graph = operation_graph(gemm, handle);
  Candidates found;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    // The fallback's fused engines are slower than a good plain one and a pass of our own.
    if (!graph || (mode == CUDNN_HEUR_MODE_FALLBACK && gemm.has_epilogue())) break;
    const auto ranking = std::make_shared<Ranking>(graph, mode);
    for (std::size_t place = 0; place < Ranking::most; ++place) {
      found.emplace_back([=] {
        const Descriptor* configuration = ranking->at(place);
        return configuration ? build(gemm, graph, *configuration, handle) : std::nullopt;
      });
    }
  }
  return found;
}

}  // namespace backplane::cuda
