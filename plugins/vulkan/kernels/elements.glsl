// Loads and stores that convert as CAST does. An element type is a specialization constant, so all
// but one branch fold away. In float32 the integer types need INTEGER_ELEMENTS.

layout(buffer_reference, std430, buffer_reference_align = 1) buffer Byte { uint8_t value; };
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Short { uint16_t value; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Word2 { uvec2 value; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Word4 { uvec4 value; };

// Four elements, each extended with zeros.
struct Bits {
  uvec4 low, high;
};

#if !defined(F32) || defined(INTEGER_ELEMENTS)
#define ALL_SIZES
#endif

const uint one_byte_types = 1u << BP_I8 | 1u << BP_U8 | 1u << BP_BOOL;
const uint two_byte_types = 1u << BP_F16 | 1u << BP_BF16 | 1u << BP_I16 | 1u << BP_U16;
const uint eight_byte_types = 1u << BP_F64 | 1u << BP_I64 | 1u << BP_U64;
const uint signed_types = 1u << BP_I8 | 1u << BP_I16 | 1u << BP_I32 | 1u << BP_I64;
#define IS_AMONG(type, types) (((types) >> (type)&1u) != 0u)

int size_of(uint type) {
  return 4 + 4 * int(eight_byte_types >> type & 1u) - 2 * int(two_byte_types >> type & 1u) -
         3 * int(one_byte_types >> type & 1u);
}

uint64_t address_of(uint64_t base, int index, int size) {
  return base + uint64_t(int64_t(index) * size);
}

uvec2 read(uint64_t base, int index, int size) {
  const uint64_t address = address_of(base, index, size);
  uvec2 bits = uvec2(0);
  if (size == 2) bits.x = uint(Short(address).value);
  if (size == 4) bits.x = Word(address).value;
#ifdef ALL_SIZES
  if (size == 1) bits.x = uint(Byte(address).value);
  if (size == 8) bits = Word2(address).value;
#endif
  return bits;
}

Bits read4(uint64_t base, int index, int size) {
  const uint64_t address = address_of(base, index, size);
  Bits bits = Bits(uvec4(0), uvec4(0));
  if (size == 2) bits.low = Word2(address).value.xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFu;
  if (size == 4) bits.low = Word4(address).value;
#ifdef ALL_SIZES
  if (size == 1) bits.low = uvec4(Word(address).value) >> uvec4(0, 8, 16, 24) & 0xFFu;
  if (size == 8) {
    const uvec4 first = Word4(address).value, second = Word4(address + 16).value;
    bits = Bits(uvec4(first.xz, second.xz), uvec4(first.yw, second.yw));
  }
#endif
  return bits;
}

void write(uint64_t base, int index, int size, uvec2 bits) {
  const uint64_t address = address_of(base, index, size);
  if (size == 2) Short(address).value = uint16_t(bits.x);
  if (size == 4) Word(address).value = bits.x;
#ifdef ALL_SIZES
  if (size == 1) Byte(address).value = uint8_t(bits.x);
  if (size == 8) Word2(address).value = bits;
#endif
}

void write4(uint64_t base, int index, int size, Bits bits) {
  const uint64_t address = address_of(base, index, size);
  if (size == 2) Word2(address).value = bits.low.xz & 0xFFFFu | bits.low.yw << 16;
  if (size == 4) Word4(address).value = bits.low;
#ifdef ALL_SIZES
  if (size == 1) {
    const uvec4 placed = (bits.low & 0xFFu) << uvec4(0, 8, 16, 24);
    Word(address).value = placed.x | placed.y | placed.z | placed.w;
  }
  if (size == 8) {
    Word4(address).value = uvec4(bits.low.x, bits.high.x, bits.low.y, bits.high.y);
    Word4(address + 16).value = uvec4(bits.low.z, bits.high.z, bits.low.w, bits.high.w);
  }
#endif
}

u64vec4 joined(Bits bits) { return u64vec4(bits.low) | u64vec4(bits.high) << 32; }
// Mesa 22 gets comparisons wrong after a plain conversion.
i64vec4 widened(ivec4 x) { return i64vec4(joined(Bits(uvec4(x), uvec4(x >> 31)))); }
Bits halved(u64vec4 words) { return Bits(uvec4(words), uvec4(words >> 32)); }

vec4 unpack_halves(uvec2 pairs) { return vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)); }

uvec2 pack_halves(vec4 x) {
  if (PACKS_TO_NEAREST) return uvec2(packHalf2x16(x.xy), packHalf2x16(x.zw));
  const uvec4 size = floatBitsToUint(x) & 0x7FFFFFFFu;
  uvec4 bits = min((size - 0x38000000u + 0xFFFu + (size >> 13 & 1u)) >> 13, 0x7C00u);
  // Beside one half, a float's last place is that of a subnormal float16.
  const uvec4 subnormal = floatBitsToUint(uintBitsToFloat(size) + 0.5) - 0x3F000000u;
  bits = mix(bits, subnormal, lessThan(size, uvec4(0x38800000u)));
  bits = mix(bits, uvec4(0x7E00u), greaterThan(size, uvec4(0x7F800000u)));
  bits |= floatBitsToUint(x) >> 16 & 0x8000u;
  return bits.xz | bits.yw << 16;
}

vec4 decode_float(uvec4 bits, uint type) {
  return type == BP_F16 ? unpack_halves(bits.xz | bits.yw << 16)
                        : uintBitsToFloat(type == BP_BF16 ? bits << 16 : bits);
}

uvec4 encode_float(vec4 x, uint type) {
  uvec4 bits = floatBitsToUint(x);
  if (type == BP_F16) bits = pack_halves(x).xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFu;
  if (type == BP_BF16)
    bits = mix((bits + 0x7FFFu + (bits >> 16 & 1u)) >> 16, uvec4(0x7FC0u), isnan(x));
  return bits;
}

T4 decode(Bits bits, uint type) {
#ifdef F64
  if (type == BP_F64) return uint64BitsToDouble(joined(bits));
#endif
#ifdef FLOATS
  if (type <= BP_BF16) return T4(decode_float(bits.low, type));
#endif
#ifdef ALL_SIZES
  if (type == BP_BOOL) return T4(min(bits.low, 1u));
#ifndef F32
  if (type == BP_I64) return T4(i64vec4(joined(bits)));
  if (type == BP_U64) return T4(joined(bits));
#endif
  const int unused = 32 - 8 * min(size_of(type), 4);
  const ivec4 extended = ivec4(bits.low << unused) >> unused;
#ifdef I64
  if (IS_AMONG(type, signed_types)) return widened(extended);
#else
  if (IS_AMONG(type, signed_types)) return T4(extended);
#endif
#endif
  return T4(bits.low);
}

#if defined(FLOATS) && defined(ALL_SIZES)
Bits saturated(T4 x, uint type) {
  const int digits = 8 * size_of(type) - int(IS_AMONG(type, signed_types));
  const T beyond = T(uintBitsToFloat(uint(127 + digits) << 23));
  const bvec4 is_over = greaterThanEqual(x, T4(beyond));
  const T4 within = max(mix(mix(x, T4(0), isnan(x)), T4(0), is_over),
                        IS_AMONG(type, signed_types) ? -beyond : T(0));
  u64vec4 words;
  if (digits < 32) {
    words = u64vec4(uvec4(ivec4(within)));
  } else {
    words = type == BP_U64 ? u64vec4(within) : u64vec4(i64vec4(within));
  }
  return halved(mix(words, u64vec4(~0ul >> (64 - digits)), is_over));
}
#endif

Bits encode(T4 x, uint type) {
#ifdef F64
  if (type == BP_F64) return halved(doubleBitsToUint64(x));
#endif
#ifdef ALL_SIZES
  if (type == BP_BOOL) return Bits(uvec4(not(equal(x, T4(0)))), uvec4(0));
#ifdef FLOATS
  if (type > BP_BF16) return saturated(x, type);
#else
  if (type > BP_BF16) return halved(u64vec4(i64vec4(x)));
#endif
#endif
  return Bits(encode_float(vec4(x), type), uvec4(0));
}

T load(uint64_t base, int index, uint type) {
  const uvec2 bits = read(base, index, size_of(type));
  return decode(Bits(bits.xxxx, bits.yyyy), type).x;
}

// The address must be a multiple of the four elements' size, or of 16.
T4 load4(uint64_t base, int index, uint type) {
  return decode(read4(base, index, size_of(type)), type);
}

// The first `count` elements that lie `stride` apart, and zeros after them.
T4 gather4(uint64_t base, int index, int stride, int count, uint type) {
  Bits bits = Bits(uvec4(0), uvec4(0));
  [[unroll]] for (int lane = 0; lane < 4; ++lane) {
    if (lane < count) {
      const uvec2 one = read(base, index + lane * stride, size_of(type));
      bits.low[lane] = one.x;
      bits.high[lane] = one.y;
    }
  }
  return decode(bits, type);
}

void store(uint64_t base, int index, uint type, T x) {
  const Bits bits = encode(T4(x), type);
  write(base, index, size_of(type), uvec2(bits.low.x, bits.high.x));
}

void store4(uint64_t base, int index, uint type, T4 x) {
  write4(base, index, size_of(type), encode(x, type));
}

// As load4 if the host found the elements aligned and all there, and else the first `count`.
T4 load_some(uint64_t base, int index, uint type, bool is_vector, int count) {
  if (is_vector) return load4(base, index, type);
  return gather4(base, index, 1, count, type);
}

void store_some(uint64_t base, int index, uint type, bool is_vector, int count, T4 x) {
  const Bits bits = encode(x, type);
  if (is_vector) {
    write4(base, index, size_of(type), bits);
  } else {
    [[unroll]] for (int lane = 0; lane < 4; ++lane) {
      if (lane < count)
        write(base, index + lane, size_of(type), uvec2(bits.low[lane], bits.high[lane]));
    }
  }
}

// An int32 or int64.
int64_t load_index(uint64_t base, int index, uint type) {
  if (type == BP_I32) return widened(ivec4(Word(address_of(base, index, 4)).value)).x;
  return int64_t(packUint2x32(Word2(address_of(base, index, 8)).value));
}
