// Matrix products and convolutions, for which several implementations compete.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "kernels/convolution.hpp"
#include "runtime/context.hpp"

struct cudnnContext;
struct cublasLtContext;

namespace backplane::cuda {

/// y = epilogue(op(prologue(a), b) + bias), with every operand aligned.
///
/// Matrices have one batch axis, and either their rows or their columns are contiguous; for y it is
/// the rows. The tensors of a convolution have two or three spatial axes. The bias has y's element
/// type. There is a kernel for every one that `is_basic`. Others may have none.
struct Gemm {
  bp_op op = BP_OP_MATMUL;  ///< Or CONV, or one of its gradients.
  Layout a, b, y;
  Window window;
  std::int64_t groups = 1;
  bool bias = false;
  Layout residual;
  kernels::Epilogue epilogue;
  kernels::ChannelAffine prologue;  ///< Without addresses.
  bool allows_tf32 = false;
  bool b_is_constant = false;

  /// The order in which a kernel gets its tensors.
  enum Operand {
    of_a,
    of_b,
    of_bias,
    of_residual,
    of_centre,
    of_scale,
    of_shift,
    of_y,
    of_workspace
  };
  /// The operands that stand for x, w and y of the forward convolution.
  struct Roles {
    Operand x, w, y;
  };

  Roles roles() const;
  const Layout& layout(Operand operand) const {
    return operand == of_a ? a : operand == of_b ? b : y;
  }
  bool has_epilogue() const { return bias || residual || epilogue.activation; }
  /// Whether the vendor's libraries know its prologue and epilogue.
  bool has_vendor_epilogue() const;
  /// Whether a convolution's tensors are dense with channels last, and its pads the same on both
  /// sides.
  bool is_regular() const;
  bool is_basic() const { return !has_epilogue() && has_vendor_epilogue() && is_regular(); }
  /// For a forward product, the number of terms in each sum.
  std::int64_t k() const { return op == BP_OP_MATMUL ? a.shape[2] : b.count() / b.shape[0]; }
  /// The same work as a matrix product, if it is one or is a convolution with a single tap.
  std::optional<Gemm> as_matmul() const;
};

/// Says all that there is to say of it.
std::string to_string(const Gemm& gemm);

/// The least time that the GPU's arithmetic and memory allow.
double roofline_nanoseconds(const Gemm& gemm, const Capabilities& gpu);

/// A GPU's one handle of cuBLASLt, for any thread. It lasts until the plugin stops, because
/// destroying one waits for the whole GPU, which spoils the host's graph captures.
class SharedBlas {
 public:
  cublasLtContext* get();

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

/// The vendor's handles, for one thread at a time. Each library starts when it is first needed.
class Libraries {
 public:
  explicit Libraries(SharedBlas& shared) : shared_blas_(shared) {}

  cudnnContext* dnn();
  cublasLtContext* blas() { return blas_ != nullptr ? blas_ : blas_ = shared_blas_.get(); }

 private:
  std::shared_ptr<cudnnContext> dnn_;
  SharedBlas& shared_blas_;
  cublasLtContext* blas_ = nullptr;
};

/// Where a step is launched.
struct LaunchContext : Stream {
  Libraries* libraries = nullptr;
};

using Launch = std::function<void(const LaunchContext& context, Span<const Tensor> operands)>;

/// One way to compute a product. Any thread may launch it.
struct Kernel {
  std::string name;
  std::int64_t workspace_bytes = 0;
  Launch launch;
  double nanoseconds = 0;  ///< What one of our own is expected to take.
};

/// Makes its kernel, which takes time, or finds that it cannot.
using Candidate = std::function<std::optional<Kernel>()>;
/// The most promising first. Their order depends only on the GPU and the versions of the software.
using Candidates = std::vector<Candidate>;

Candidates tiled_candidates(const Gemm& gemm, const Capabilities& gpu);
Candidates wgmma_candidates(const Gemm& gemm, const Capabilities& gpu);
Candidates halo_candidates(const Gemm& gemm, const Capabilities& gpu);
Candidates float32_candidates(const Gemm& gemm, const Capabilities& gpu);
Candidates blas_candidates(const Gemm& gemm, const Capabilities& gpu, Libraries& libraries);
Candidates dnn_candidates(const Gemm& gemm, Libraries& libraries);
/// Slow, but there for any basic product.
Candidates direct_candidates(const Gemm& gemm);

int blas_version();
int dnn_version();

}  // namespace backplane::cuda
