// One kernel interprets any chain of elementwise operators. A thread takes several elements through
// each term, which makes the decoding cheap beside the memory traffic, and nothing is compiled at
// run time.
#include "kernels/images.hpp"
#include "kernels/tensor_cores.cuh"

namespace backplane::cuda::kernels {
namespace {

using Source = FusedElementwise::Source;

template <class T>
constexpr int width = std::is_same_v<T, float> ? 8 : 1;

struct Operand {
  Elements elements;
  int step;     ///< Between a thread's elements.
  bool packed;  ///< Whether a thread's elements are one aligned vector.
  std::uint8_t slot;
  int strides[BP_MAX_RANK];
};

struct Instruction {
  std::uint8_t op, round_to;
  bool kept;  ///< Whether a term after the next one reads the result.
  std::uint8_t slot;
  Source sources[3];
};

template <class T>
struct Job {
  int threads, rank, length, operand_count;
  int run_axis, run_extent;  ///< The axis along which a thread's elements lie.
  bool interleaved;          ///< Whether they alternate with those of the other threads.
  Divisor extents[BP_MAX_RANK];
  Instruction code[FusedElementwise::max_exprs];
  T scalars[FusedElementwise::max_leaves];
  Operand result;
  Operand operands[FusedElementwise::max_leaves];
};

template <class T>
__device__ __noinline__ T rare(int op, T a, T b) {
  if constexpr (is_integer<T>) {
    const auto is_minus_one = [](T x) { return is_negative(x) && x + 1 == 0; };
    // A narrower type is extended, and wrapped afterwards, so its width need not be known.
    const bool shifts_all = static_cast<Unsigned>(b) >= 64;
    switch (op) {
      case BP_OP_DIV: return b == 0 ? 0 : is_minus_one(b) ? negated(a) : a / b;
      case BP_OP_REM: return b == 0 || is_minus_one(b) ? 0 : a % b;
      case BP_OP_BIT_AND: return a & b;
      case BP_OP_BIT_OR: return a | b;
      case BP_OP_BIT_XOR: return a ^ b;
      case BP_OP_SHIFT_LEFT: return shifts_all ? 0 : static_cast<T>(static_cast<Unsigned>(a) << b);
      case BP_OP_SHIFT_RIGHT: return shifts_all ? a >> 63 >> 1 : a >> b;
      default: {
        if (is_negative(b)) return a == 1 || is_minus_one(a) ? (b % 2 == 0 ? 1 : a) : 0;
        T power = 1;
        for (; b != 0; b /= 2, a = times(a, a)) power = b % 2 != 0 ? times(power, a) : power;
        return power;
      }
    }
  } else {
    switch (op) {
      case BP_OP_FLOOR: return floor(a);
      case BP_OP_CEIL: return ceil(a);
      case BP_OP_ROUND: return rint(a);
      case BP_OP_EXPM1: return expm1(a);
      case BP_OP_LOG: return log(a);
      case BP_OP_LOG1P: return log1p(a);
      case BP_OP_SIN: return sin(a);
      case BP_OP_COS: return cos(a);
      case BP_OP_TAN: return tan(a);
      case BP_OP_ASIN: return asin(a);
      case BP_OP_ACOS: return acos(a);
      case BP_OP_ATAN: return atan(a);
      case BP_OP_SINH: return sinh(a);
      case BP_OP_COSH: return cosh(a);
      case BP_OP_ASINH: return asinh(a);
      case BP_OP_ACOSH: return acosh(a);
      case BP_OP_ATANH: return atanh(a);
      case BP_OP_ERF: return erf(a);
      case BP_OP_REM: return fmod(a, b);
      default: return b == 2 ? a * a : b == 3 ? a * a * a : pow(a, b);
    }
  }
}

/// Without `HasRare`, the operator must be one that `is_common`.
template <bool HasRare, class T, int N>
__device__ void apply(int op, Pack<T, N>& x, const Pack<T, N>& y, const Pack<T, N>& z) {
  const auto each = [&](auto function) {
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = static_cast<T>(function(x[i], y[i]));
  };
  switch (op) {
    case BP_OP_CAST: return;
    case BP_OP_ADD: return each([](T a, T b) { return plus(a, b); });
    case BP_OP_SUB: return each([](T a, T b) { return plus(a, negated(b)); });
    case BP_OP_MUL: return each([](T a, T b) { return times(a, b); });
    case BP_OP_MAX: return each([](T a, T b) { return larger(a, b); });
    case BP_OP_MIN: return each([](T a, T b) { return smaller(a, b); });
    case BP_OP_RELU: return each([](T a, T) { return is_negative(a) ? 0 : a; });
    case BP_OP_NEG: return each([](T a, T) { return negated(a); });
    case BP_OP_ABS:
      return each([](T a, T) { return is_negative(a) ? negated(a) : a == 0 ? 0 : a; });
    case BP_OP_SIGN:
      return each([](T a, T) { return a > 0 ? 1 : is_negative(a) ? negated(T{1}) : a; });
    case BP_OP_EQUAL: return each([](T a, T b) { return a == b; });
    case BP_OP_LESS: return each([](T a, T b) { return a < b; });
    case BP_OP_LESS_EQUAL: return each([](T a, T b) { return a <= b; });
    case BP_OP_AND: return each([](T a, T b) { return a != 0 && b != 0; });
    case BP_OP_OR: return each([](T a, T b) { return a != 0 || b != 0; });
    case BP_OP_NOT: return each([](T a, T) { return a == 0; });
    case BP_OP_SELECT:
#pragma unroll
      for (int i = 0; i < N; ++i) x[i] = x[i] != 0 ? y[i] : z[i];
      return;
    default: break;
  }
  if constexpr (!is_integer<T>) {
    switch (op) {
      case BP_OP_DIV: return each([](T a, T b) { return a / b; });
      case BP_OP_SQRT: return each([](T a, T) { return sqrt(a); });
      case BP_OP_EXP: return each([](T a, T) { return exp(a); });
      case BP_OP_TANH: return each([](T a, T) { return tanh(a); });
      case BP_OP_SIGMOID: return each([](T a, T) { return reciprocal(1 + exp(-a)); });
      case BP_OP_GELU:
        return each([](T a, T) { return a * T(0.5) * erfc(a * T(-0.70710678118654752)); });
      case BP_OP_GELU_TANH:
        return each([](T a, T) {
          return a * reciprocal(1 + exp(T(-1.5957691216057307) * (a + T(0.044715) * a * a * a)));
        });
      default: break;
    }
  }
  if constexpr (HasRare) each([op](T a, T b) { return rare(op, a, b); });
}

bool is_common(bp_op op) {
  constexpr bp_op common[] = {
      BP_OP_CAST,   BP_OP_ADD,   BP_OP_SUB,  BP_OP_MUL,     BP_OP_DIV,  BP_OP_MAX,
      BP_OP_MIN,    BP_OP_RELU,  BP_OP_NEG,  BP_OP_ABS,     BP_OP_LESS, BP_OP_LESS_EQUAL,
      BP_OP_SELECT, BP_OP_EXP,   BP_OP_TANH, BP_OP_SIGMOID, BP_OP_GELU, BP_OP_GELU_TANH,
      BP_OP_SQRT,   BP_OP_EQUAL, BP_OP_SIGN};
  return std::find(std::begin(common), std::end(common), op) != std::end(common);
}

template <class T>
__device__ T round_to(bp_element element, T value) {
  if (element == BP_BOOL) return value != 0;
  if constexpr (std::is_same_v<T, Integer>) {
    if (element == BP_I32) return static_cast<std::int32_t>(value);
    if (element == BP_U32) return static_cast<std::uint32_t>(value);
    if (element == BP_I16) return static_cast<std::int16_t>(value);
    if (element == BP_U16) return static_cast<std::uint16_t>(value);
    if (element == BP_I8) return static_cast<std::int8_t>(value);
    if (element == BP_U8) return static_cast<std::uint8_t>(value);
  } else if constexpr (std::is_same_v<T, float>) {
    if (element == BP_F16) return __half2float(__float2half(value));
    if (element == BP_BF16) return __bfloat162float(__float2bfloat16(value));
  }
  return value;
}

/// A thread's place: where its elements start on each axis, and how many it has.
struct Place {
  int coordinates[BP_MAX_RANK];
  int rank, count;

  __device__ int offset(const Operand& operand) const {
    int at = coordinates[0] * operand.strides[0];
    if (rank > 1) at += coordinates[1] * operand.strides[1] + coordinates[2] * operand.strides[2];
    if (rank > 3) {
#pragma unroll
      for (int axis = 3; axis < BP_MAX_RANK; ++axis)
        at += coordinates[axis] * operand.strides[axis];
    }
    return at;
  }
};

template <class T, int N = width<T>>
__device__ Pack<T, N> read(const Operand& operand, const Place& place) {
  const int at = place.offset(operand);
  const Elements elements = operand.elements;
  if (N == 1 || operand.step == 0) return Pack<T, N>::filled(elements.load<T>(at));
  Pack<T, N> pack;
  if (elements.element == BP_BOOL) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack[i] = elements.as<std::uint8_t>()[at + min(i, place.count - 1) * operand.step] != 0;
    }
    return pack;
  }
  if (operand.packed && place.count == N) return elements.load_pack<T, N>(at);
  elements.visit<T>([&](auto* items) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      pack[i] = static_cast<T>(items[at + min(i, place.count - 1) * operand.step]);
    }
  });
  return pack;
}

template <class T>
__device__ Place place_of(const Job<T>& job, int position) {
  Place place{{}, job.rank, width<T>};
#pragma unroll
  for (int axis = 0; axis < BP_MAX_RANK; ++axis) {
    if (axis >= job.rank) break;
    const int coordinate = place.coordinates[axis] = job.extents[axis].peel(position);
    if (axis != job.run_axis) continue;
    place.count = job.interleaved ? job.extents[axis].divide(job.run_extent - coordinate - 1) + 1
                                  : min(width<T>, job.run_extent - coordinate * width<T>);
  }
  return place;
}

template <class T, int N = width<T>>
__global__ void __launch_bounds__(block_threads)
    evaluate_kernel(const __grid_constant__ Job<T> job) {
  const Place place = place_of(job, thread_index());
  grid_dependency_sync();
  if (thread_index() >= job.threads) return;

  Pack<T, N> kept[FusedElementwise::max_exprs];
  Pack<T, N> last{};
  for (int term = 0; term < job.length; ++term) {
    const Instruction& instruction = job.code[term];
    const auto fetch = [&](Source source) {
      if (source.kind == Source::operand) return read<T>(job.operands[source.index], place);
      if (source.kind == Source::scalar) return Pack<T, N>::filled(job.scalars[source.index]);
      if (source.kind == Source::expr && source.index != term - 1) return kept[source.index];
      return last;
    };
    Pack<T, N> x = fetch(instruction.sources[0]);
    const Pack<T, N> y = fetch(instruction.sources[1]);
    apply<true>(instruction.op, x, y, fetch(instruction.sources[2]));
    if (instruction.round_to != 0) {
#pragma unroll
      for (int i = 0; i < N; ++i) x[i] = round_to(instruction.round_to, x[i]);
    }
    if (instruction.kept) kept[term] = x;
    last = x;
  }

  const int at = place.offset(job.result);
  if (job.result.packed && place.count == N) return job.result.elements.store_pack(at, last);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < place.count) job.result.elements.store(at + i * job.result.step, last[i]);
  }
}

__device__ void stage(uint4* target, const uint4* source) {
#if __CUDA_ARCH__ >= 800
  copy_async(shared_address(target), source, 0, true, true);
#else
  *target = *source;
#endif
}

constexpr int staged_threads = 128, staged_packs = 2;
/// A slot has a vector for each thread. These fill the shared memory that needs no reserving.
constexpr int slot_bytes = staged_threads * vector_bytes, max_slots = 48 * 1024 / slot_bytes;

/// For the usual job, which `assign_slots` takes. A thread has two packs. It stages its operands in
/// shared memory as they are stored, so all its loads are on their way at once and hold no
/// register.
__global__ void __launch_bounds__(staged_threads)
    evaluate_staged_kernel(const __grid_constant__ Job<float> job) {
  constexpr int together = width<float>;
  using Values = Pack<float, staged_packs * together>;
  extern __shared__ uint4 slots[];
  const auto slot = [&](int index) { return slots + index * staged_threads + threadIdx.x; };
  const auto position = [](int pack) {
    return static_cast<int>((blockIdx.x * staged_packs + pack) * staged_threads + threadIdx.x);
  };
  const auto keep = [&](int first, const float* values, int count) {
#pragma unroll
    for (int i = 0; i < count / 4; ++i)
      write_whole(slot(first + i),
                  float4{values[4 * i], values[4 * i + 1], values[4 * i + 2], values[4 * i + 3]});
  };
  Place places[staged_packs];
  int targets[staged_packs];
#pragma unroll
  for (int pack = 0; pack < staged_packs; ++pack) {
    places[pack] = place_of(job, min(position(pack), job.threads - 1));
    targets[pack] = places[pack].offset(job.result);
  }
  grid_dependency_sync();
#pragma unroll 1
  for (int i = 0; i < job.operand_count; ++i) {
    const Operand& operand = job.operands[i];
    const int vectors = operand.elements.element == BP_F32 ? 2 : 1;
#pragma unroll
    for (int pack = 0; pack < staged_packs; ++pack) {
      const int at = places[pack].offset(operand);
      if (!operand.packed) {
        keep(operand.slot + 2 * pack, Values::filled(operand.elements.load<float>(at)).items,
             together);
        continue;
      }
      const uint4* const from = operand.elements.as<uint4>() + (at >> (4 - vectors));
      stage(slot(operand.slot + pack * vectors), from);
      if (vectors == 2) stage(slot(operand.slot + 2 * pack + 1), from + 1);
    }
  }
#if __CUDA_ARCH__ >= 800
  commit_copies();
  await_copies<0>();
#endif

  Values last{};
#pragma unroll 1
  for (int term = 0; term < job.length; ++term) {
    const Instruction& instruction = job.code[term];
    const auto fetch = [&](Source source, Values& values) {
      if (source.kind == Source::none) return;
      if (source.kind == Source::scalar) {
        values = Values::filled(job.scalars[source.index]);
        return;
      }
      if (source.kind == Source::expr && source.index == term - 1) {
        values = last;
        return;
      }
      const Operand& operand = job.operands[source.kind == Source::operand ? source.index : 0];
      const int first = source.kind == Source::operand ? operand.slot : job.code[source.index].slot;
      Elements stored = operand.elements;
      if (source.kind == Source::expr || !operand.packed) stored.element = BP_F32;
      stored.visit<float>([&](auto* type) {
        using Stored = std::decay_t<decltype(*type)>;
        constexpr int each = vector_bytes / sizeof(Stored);
#pragma unroll
        for (int i = 0; i < staged_packs * together / each; ++i) {
          const auto vector = read_whole<Pack<Stored, each>>(slot(first + i));
#pragma unroll
          for (int j = 0; j < each; ++j) values[i * each + j] = static_cast<float>(vector[j]);
        }
      });
    };
    Values y, z;
    fetch(instruction.sources[2], z);
    fetch(instruction.sources[1], y);
    fetch(instruction.sources[0], last);
    apply<false>(instruction.op, last, y, z);
    if (instruction.kept) keep(instruction.slot, last.items, staged_packs * together);
  }
#pragma unroll
  for (int pack = 0; pack < staged_packs; ++pack) {
    Pack<float, together> own;
#pragma unroll
    for (int i = 0; i < together; ++i) own[i] = last[pack * together + i];
    if (position(pack) < job.threads) job.result.elements.store_pack(targets[pack], own);
  }
}

/// Gives how many it needs, or 0 unless it has whole vectors alone and common operators.
int assign_slots(Job<float>& job) {
  if (!job.result.packed || job.run_extent % width<float> != 0) return 0;
  int count = 0;
  const auto take = [&](bool is_narrow) {
    return static_cast<std::uint8_t>(
        std::exchange(count, count + staged_packs * (is_narrow ? 1 : 2)));
  };
  for (Operand& operand : Span<Operand>(job.operands, job.operand_count)) {
    if (!operand.packed && operand.step != 0) return 0;
    operand.slot = take(operand.packed && is_half(operand.elements.element));
  }
  for (Instruction& instruction : Span<Instruction>(job.code, job.length)) {
    if (!is_common(instruction.op) || instruction.round_to != 0) return 0;
    if (instruction.kept) instruction.slot = take(false);
  }
  return count <= max_slots ? count : 0;
}

/// A thread's elements run along the result's innermost axis. Neighbouring threads follow that axis
/// too, unless an operand is transposed: they then follow the operand's, and both sides use whole
/// sectors of memory. Gives the place of the former axis.
int arrange(std::vector<Axis>& axes) {
  for (std::size_t tensor = 1; tensor < axes[0].strides.size(); ++tensor) {
    if (axes[0].strides[tensor] < 8) continue;
    for (auto axis = axes.begin() + 1; axis != axes.end(); ++axis) {
      if (axis->strides[tensor] != 1 || axis->extent < 8) continue;
      std::rotate(axes.begin(), axis, axis + 1);
      return 1;
    }
  }
  return 0;
}

template <class T>
void run(const Stream& stream, const FusedElementwise& chain, Span<const Tensor> operands,
         const Tensor& y) {
  std::vector<Shape> strides{y.strides};
  for (const Tensor& operand : operands) strides.push_back(operand.strides);
  std::vector<Axis> axes = merge_axes(y.shape, strides);

  Job<T> job{};
  job.run_axis = width<T> > 1 ? arrange(axes) : 0;
  job.run_extent = static_cast<int>(axes[job.run_axis].extent);
  job.rank = static_cast<int>(axes.size());
  job.operand_count = static_cast<int>(operands.size());
  job.threads = 1;
  for (int axis = 0; axis < job.rank; ++axis) {
    job.extents[axis] = divide_up(axes[axis].extent, axis == job.run_axis ? width<T> : 1);
    job.threads *= job.extents[axis].value;
  }
  const auto describe = [&](const Tensor& tensor, std::size_t index) {
    const int spacing = job.interleaved ? job.extents[job.run_axis].value : 1;
    Operand operand{
        tensor, static_cast<int>(axes[job.run_axis].strides[index]) * spacing, false, 0, {}};
    operand.packed =
        operand.step == 1 && compute_element(tensor.element) == BP_F32 && tensor.is_aligned();
    for (int axis = 0; axis < job.rank; ++axis) {
      const bool is_packed_axis = axis == job.run_axis && !job.interleaved;
      const std::int64_t stride = axes[axis].strides[index] * (is_packed_axis ? width<T> : 1);
      operand.strides[axis] = static_cast<int>(stride);
      operand.packed &= stride * tensor.element_size() % vector_bytes == 0;
    }
    return operand;
  };
  // Where long rows cannot be stored as vectors, neighbouring threads store neighbouring elements.
  job.interleaved = job.run_axis == 0 && job.extents[0].value >= 8 && !describe(y, 0).packed;
  job.result = describe(y, 0);
  for (std::size_t i = 0; i < operands.size(); ++i) job.operands[i] = describe(operands[i], i + 1);

  for (std::size_t i = 0; i < chain.scalars.size(); ++i) {
    const Number& scalar = chain.scalars[i];
    job.scalars[i] = is_integer<T> ? static_cast<T>(scalar.integer) : static_cast<T>(scalar.real);
  }
  for (const FusedElementwise::Expr& term : chain.exprs) {
    Instruction& instruction = job.code[job.length];
    instruction.op = static_cast<std::uint8_t>(term.op);
    instruction.round_to = static_cast<std::uint8_t>(term.round_to);
    for (int i = 0; i < 3; ++i) {
      const Source source = instruction.sources[i] = term.sources[i];
      if (source.kind == Source::expr && source.index != job.length - 1) {
        job.code[source.index].kept = true;
      }
    }
    ++job.length;
  }
  if constexpr (std::is_same_v<T, float>) {
    if (const int slots = assign_slots(job)) {
      return launch(stream,
                    {dim3(divide_up(job.threads, staged_packs * staged_threads)),
                     dim3(staged_threads), static_cast<unsigned>(slots * slot_bytes)},
                    evaluate_staged_kernel, job);
    }
  }
  launch(stream, thread_each(job.threads), evaluate_kernel<T>, job);
}

FusedElementwise identity(bp_element element, Source::Kind of) {
  return {compute_element(element), {{BP_OP_CAST, 0, {{of, 0}}}}, {}};
}

}  // namespace

void evaluate(const Stream& stream, const FusedElementwise& chain, Span<const Tensor> operands,
              const Tensor& y) {
  with_working_type(chain.working,
                    [&](auto zero) { run<decltype(zero)>(stream, chain, operands, y); });
}

void copy(const Stream& stream, const Tensor& x, const Tensor& y) {
  if (!copy_floats(stream, x, y)) evaluate(stream, identity(x.element, Source::operand), {x}, y);
}

void fill(const Stream& stream, Number value, const Tensor& y) {
  FusedElementwise chain = identity(y.element, Source::scalar);
  chain.scalars = {value};
  evaluate(stream, chain, {}, y);
}

}  // namespace backplane::cuda::kernels
