// What every shader starts with. Tensors are reached by their device addresses, so no binding
// limits their size. A shader is compiled once for each type T that it computes in.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

#include "abi.glsl"
#include "parameters.hpp"

// SignedZeroInfNanPreserve, without which a driver may assume that there is no NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#if defined(F64)
spirv_execution_mode(capabilities = [4466], 4461, 64);
#define T double
#define T4 dvec4
#elif defined(I64)
#define T int64_t
#define T4 i64vec4
#elif defined(I32)
#define T int
#define T4 ivec4
#else
#define F32
#define T float
#define T4 vec4
#endif
#if defined(F32) || defined(F64)
#define FLOATS
#endif

layout(local_size_x_id = 0) in;
layout(constant_id = 0) const int THREADS = 256;
// The size of every subgroup, or 1 where the device does not promise one.
layout(constant_id = 1) const int SUBGROUP = 1;
// Whether packHalf2x16 rounds to the nearest, which Vulkan leaves open.
layout(constant_id = 2) const bool PACKS_TO_NEAREST = false;
// A shader's own constants follow, in the order in which the host lists them.
#define CONSTANT(position) layout(constant_id = 3 + position) const

#define PARAMETERS(Type)                     \
  layout(std430, binding = 0) uniform Step { \
    uint64_t at[max_operands];               \
    Type p;                                  \
  }

// A long dispatch is cut into several.
layout(push_constant) uniform Piece { int first_group; };

int group_index() { return first_group + int(gl_WorkGroupID.x); }

int thread_index() {
  return SUBGROUP > 1 ? int(gl_SubgroupID) * SUBGROUP + int(gl_SubgroupInvocationID)
                      : int(gl_LocalInvocationID.x);
}

int global_index() { return group_index() * THREADS + int(gl_LocalInvocationID.x); }

int quotient(int n, Divisor by) {
  uint high, low;
  umulExtended(uint(n), by.multiplier, high, low);
  return int((high + uint(n)) >> by.shift);
}

// Gives the remainder, and leaves the quotient in n.
int take(inout int n, Divisor by) {
  const int whole = n;
  n = quotient(whole, by);
  return whole - n * by.value;
}

int take(inout int n, int by) {
  const int whole = n;
  n = int(uint(whole) / uint(by));
  return whole - n * by;
}

int divide_up(int n, int by) { return int(uint(n + by - 1) / uint(by)); }

// Defines `Offsets name(int position)`. As an argument, the Axes would be copied to private memory.
#define Offsets int[max_operands]
#define DEFINE_OFFSETS(name, axes)                                                                \
  Offsets name(int position) {                                                                    \
    Offsets sums;                                                                                 \
    [[unroll]] for (int i = 0; i < max_operands; ++i) sums[i] = 0;                                \
    [[dont_unroll]] for (int axis = 0; axis < axes.rank; ++axis) {                                \
      const int index = take(position, axes.extents[axis]);                                       \
      [[unroll]] for (int i = 0; i < max_operands; ++i) sums[i] += index * axes.strides[axis][i]; \
    }                                                                                             \
    return sums;                                                                                  \
  }

#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

#include "elements.glsl"
