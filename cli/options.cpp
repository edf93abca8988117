#include "options.hpp"

namespace backplane::cli {

const char* precision_name(bp_precision precision) {
  switch (precision) {
    case BP_PRECISION_TF32: return "tf32";
    case BP_PRECISION_F16: return "f16";
    case BP_PRECISION_BF16: return "bf16";
    default: return "f32";
  }
}

}  // namespace backplane::cli
