// Operators that several shaders share. In int64, `is_unsigned` stands for uint64.

#ifdef FLOATS
bvec4 is_less(T4 a, T4 b, bool is_unsigned) { return lessThan(a, b); }
T4 maximum(T4 a, T4 b, bool is_unsigned) { return mix(mix(b, a, greaterThan(a, b)), a, isnan(a)); }
T4 minimum(T4 a, T4 b, bool is_unsigned) { return mix(mix(b, a, lessThan(a, b)), a, isnan(a)); }
T lowest_of(uint type) { return T(-INFINITY); }
T highest_of(uint type) { return T(INFINITY); }
#else
bvec4 is_less(T4 a, T4 b, bool is_unsigned) {
  return is_unsigned ? lessThan(u64vec4(a), u64vec4(b)) : lessThan(a, b);
}
T4 maximum(T4 a, T4 b, bool is_unsigned) { return mix(a, b, is_less(a, b, is_unsigned)); }
T4 minimum(T4 a, T4 b, bool is_unsigned) { return mix(b, a, is_less(a, b, is_unsigned)); }
T highest_of(uint type) {
  return T(~0ul >> (64 - 8 * size_of(type) + int(IS_AMONG(type, signed_types))));
}
T lowest_of(uint type) { return IS_AMONG(type, signed_types) ? ~highest_of(type) : T(0); }
#endif

// `how` is a BP_COMBINE_ value.
T combined(uint how, T a, T b, uint type) {
  if (how == BP_COMBINE_ADD) return a + b;
  if (how == BP_COMBINE_MUL) return a * b;
  if (how == BP_COMBINE_MAX) return maximum(T4(a), T4(b), type == BP_U64).x;
  if (how == BP_COMBINE_MIN) return minimum(T4(a), T4(b), type == BP_U64).x;
  return b;
}
