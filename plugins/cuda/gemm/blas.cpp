// Matrix products through cuBLASLt. Its matrices are column-major, so it is asked for y' = b' a'.
#include <cublasLt.h>

#include "gemm/errata.hpp"
#include "gemm/gemm.hpp"

namespace backplane::cuda {
namespace {

constexpr std::uint64_t max_workspace_bytes = std::uint64_t{16} << 20;
constexpr std::size_t max_algorithms = 8;

void check_blas(cublasStatus_t code, const char* action) {
  if (code == CUBLAS_STATUS_SUCCESS) return;
  fail(code == CUBLAS_STATUS_ALLOC_FAILED ? BP_OUT_OF_MEMORY : BP_FAILED, "cuBLASLt failed while ",
       action, ": ", cublasLtGetStatusName(code));
}

void described(cublasStatus_t code) { check_blas(code, "describing a matrix product"); }

cudaDataType_t blas_type(bp_element element) {
  if (element == BP_F16) return CUDA_R_16F;
  if (element == BP_BF16) return CUDA_R_16BF;
  return element == BP_F64 ? CUDA_R_64F : CUDA_R_32F;
}

bool has_contiguous_rows(const Layout& matrix) {
  return matrix.strides[2] == 1 && matrix.strides[1] >= matrix.shape[2];
}

cublasLtEpilogue_t epilogue_of(const Gemm& gemm) {
  switch (gemm.epilogue.activation.kind) {
    case Activation::relu: return gemm.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case Activation::gelu_tanh:
      return gemm.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default: return gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

/// cuBLASLt's descriptors, held by value.
class Description {
 public:
  explicit Description(const Gemm& gemm)
      : is_double_(gemm.y.element == BP_F64), has_residual_(static_cast<bool>(gemm.residual)) {
    const cublasComputeType_t compute = is_double_         ? CUBLAS_COMPUTE_64F
                                        : gemm.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                           : CUBLAS_COMPUTE_32F;
    described(cublasLtMatmulDescInit(&operation_, compute, is_double_ ? CUDA_R_64F : CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, describe(gemm.b, b_));
    set(CUBLASLT_MATMUL_DESC_TRANSB, describe(gemm.a, a_));
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(gemm));
    describe(gemm.y, y_);
    // The heuristics look at the alignment of this address, and at nothing else of it.
    alignas(vector_bytes) static constexpr char aligned[vector_bytes] = {};
    if (gemm.bias) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &aligned[0]);
  }

  std::vector<cublasLtMatmulHeuristicResult_t> algorithms(cublasLtHandle_t handle,
                                                          std::uint32_t alignment) {
    cublasLtMatmulPreferenceOpaque_t preference{};
    described(cublasLtMatmulPreferenceInit(&preference));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
      described(cublasLtMatmulPreferenceSetAttribute(&preference, key, &value, sizeof value));
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, max_workspace_bytes);
    // The other schemes add partial sums in the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    for (const auto key :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      prefer(key, alignment);
    }
    std::vector<cublasLtMatmulHeuristicResult_t> found(max_algorithms);
    int count = 0;
    const cublasStatus_t code =
        cublasLtMatmulAlgoGetHeuristic(handle, &operation_, &b_, &a_, &y_, &y_, &preference,
                                       static_cast<int>(max_algorithms), found.data(), &count);
    if (code == CUBLAS_STATUS_NOT_SUPPORTED || code == CUBLAS_STATUS_INVALID_VALUE) return {};
    check_blas(code, "choosing an algorithm");
    found.resize(static_cast<std::size_t>(count));
    return found;
  }

  void launch(const LaunchContext& context, const cublasLtMatmulHeuristicResult_t& choice,
              Span<const Tensor> t) {
    if (t[Gemm::of_bias]) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, t[Gemm::of_bias].data);
    static constexpr float floats[] = {0, 1};
    static constexpr double doubles[] = {0, 1};
    const auto factor = [&](bool one) -> const void* {
      return is_double_ ? static_cast<const void*>(&doubles[one ? 1 : 0]) : &floats[one ? 1 : 0];
    };
    check_blas(
        cublasLtMatmul(context.libraries->blas(), &operation_, factor(true), t[Gemm::of_b].data,
                       &b_, t[Gemm::of_a].data, &a_, factor(has_residual_),
                       t[has_residual_ ? Gemm::of_residual : Gemm::of_y].data, &y_,
                       t[Gemm::of_y].data, &y_, &choice.algo, t[Gemm::of_workspace].data,
                       choice.workspaceSize, context.handle),
        "multiplying matrices");
  }

 private:
  template <class T>
  void set(cublasLtMatmulDescAttributes_t key, T value) {
    described(cublasLtMatmulDescSetAttribute(&operation_, key, &value, sizeof value));
  }

  /// Gives what must be done to the stored matrix to get the transpose of ours.
  static cublasOperation_t describe(const Layout& matrix, cublasLtMatrixLayoutOpaque_t& result) {
    const std::size_t inner = has_contiguous_rows(matrix) ? 2 : 1;
    described(cublasLtMatrixLayoutInit(&result, blas_type(matrix.element), matrix.shape[inner],
                                       matrix.shape[3 - inner], matrix.strides[3 - inner]));
    if (const auto batch = static_cast<std::int32_t>(matrix.shape[0]); batch > 1) {
      const std::int64_t stride = matrix.strides[0];
      described(cublasLtMatrixLayoutSetAttribute(&result, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                                 &batch, sizeof batch));
      described(cublasLtMatrixLayoutSetAttribute(
          &result, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride));
    }
    return inner == 2 ? CUBLAS_OP_N : CUBLAS_OP_T;
  }

  bool is_double_, has_residual_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{}, b_{}, y_{};
};

BlasAlgorithm identify(const cublasLtMatmulAlgo_t& algorithm) {
  const auto get = [&](cublasLtMatmulAlgoConfigAttributes_t key) {
    std::int32_t value = 0;
    std::size_t written = 0;
    described(
        cublasLtMatmulAlgoConfigGetAttribute(&algorithm, key, &value, sizeof value, &written));
    return value;
  };
  return {get(CUBLASLT_ALGO_CONFIG_ID), get(CUBLASLT_ALGO_CONFIG_SPLITK_NUM)};
}

}  // namespace

cublasLtContext* SharedBlas::get() {
  const std::lock_guard lock(mutex_);
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    check_blas(cublasLtCreate(&handle), "starting");
    handle_.reset(handle, cublasLtDestroy);
  }
  return handle_.get();
}

int blas_version() { return static_cast<int>(cublasLtGetVersion()); }

Candidates blas_candidates(const Gemm& gemm, const Capabilities& gpu, Libraries& libraries) {
  const std::optional<Gemm> matmul = gemm.as_matmul();
  if (!matmul || !is_float(gemm.a.element) || !gemm.has_vendor_epilogue()) return {};
  Description description(*matmul);
  const auto sound_algorithms = [&](std::uint32_t alignment) {
    auto all = description.algorithms(libraries.blas(), alignment);
    std::erase_if(all, [&](const cublasLtMatmulHeuristicResult_t& choice) {
      return is_defective(gpu, identify(choice.algo), matmul->a, matmul->b);
    });
    return all;
  };
  auto choices = sound_algorithms(vector_bytes);
  // A defective algorithm can fill every place with its variants, but it needs aligned operands.
  if (choices.empty()) choices = sound_algorithms(vector_bytes / 2);
  Candidates found;
  for (const cublasLtMatmulHeuristicResult_t& choice : choices) {
    found.emplace_back([description, choice, rank = found.size()] {
      return Kernel{
          concat("cublasLt ", rank), static_cast<std::int64_t>(choice.workspaceSize),
          [description, choice](const LaunchContext& context, Span<const Tensor> operands) {
            // A copy, because it takes the bias's address.
            Description(description).launch(context, choice, operands);
          }};
    });
  }
  return found;
}

}  // namespace backplane::cuda
