#include "kernels/c_prelude.h"

#include <algorithm>
#include <set>

#include "kernels/render.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;

// All vectors have as many lanes as a register holds of the widest element, {0} bytes. GCC splits a comparison of
// wider vectors into scalars. {1} is the integer vector of that width.
constexpr std::string_view kCommon = R"(#if defined(__AVX512F__) && defined(__AVX512VL__) && defined(__AVX512BW__)
#define VECTOR_BYTES 64
#define X86_ROUND "vrndscale"
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define VECTOR_BYTES 32
#define X86_ROUND "vround"
#else
#define VECTOR_BYTES 16
#endif
#define X86 (VECTOR_BYTES > 16)
#define LANES (VECTOR_BYTES / {0})
#define VECTOR(type) type __attribute__((vector_size(LANES * sizeof(type))))
#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; ++lane)
#if defined(__clang__) || __GNUC__ >= 9
#define convert __builtin_convertvector
#else
#define convert(x, type) ({ __auto_type from_ = (x); type to_; EACH_LANE to_[lane] = from_[lane]; to_; })
#endif

typedef long long index_t;
typedef union { long long as_i64; int as_i32; float as_f32; double as_f64; } number;
typedef VECTOR(float) f32;
typedef VECTOR(double) f64;
typedef VECTOR(int) i32;
typedef VECTOR(unsigned) u32;
typedef VECTOR(long long) i64;
typedef VECTOR(unsigned long long) u64;
typedef VECTOR(short) i16;
typedef VECTOR(unsigned short) u16;
typedef {1} mask;

INLINE mask splat_mask(int x) { return (mask){} - (x != 0); }
INLINE mask select_mask(mask m, mask a, mask b) { return (m & a) | (~m & b); }
INLINE int any(mask m) {
  unsigned long long found = 0;
  for (int word = 0; word < VECTOR_BYTES / 8; ++word) {
    found |= ((unsigned long long __attribute__((vector_size(VECTOR_BYTES))))m)[word];
  }
  return found != 0;
}
)";

// {0}: the element; {1}: its C type; {2}: the signed integers of its width.
constexpr std::string_view kElement = R"(
INLINE {0} splat_{0}({1} x) { return x - ({0}){}; }
INLINE {0} blend_{0}({2} m, {0} a, {0} b) { return ({0})((m & ({2})a) | (~m & ({2})b)); }
INLINE {0} select_{0}(mask m, {0} a, {0} b) { return blend_{0}(convert(m, {2}), a, b); }
)";

constexpr std::string_view kInteger = R"(INLINE {0} max_{0}({0} a, {0} b) { return blend_{0}(a > b, a, b); }
INLINE {0} min_{0}({0} a, {0} b) { return blend_{0}(a < b, a, b); }
)";

// {3}: x86's suffix; {4}: libm's. Assembly, unlike the builtins, has one spelling for every width and compiler.
constexpr std::string_view kFloat = R"(#if X86
INLINE {0} max_{0}({0} a, {0} b) { {0} r; __asm__("vmax{3} %2, %1, %0" : "=v"(r) : "v"(a), "vm"(b)); return r; }
INLINE {0} min_{0}({0} a, {0} b) { {0} r; __asm__("vmin{3} %2, %1, %0" : "=v"(r) : "v"(a), "vm"(b)); return r; }
INLINE {0} fma_{0}({0} a, {0} b, {0} c) { __asm__("vfmadd213{3} %2, %1, %0" : "+v"(a) : "v"(b), "vm"(c)); return a; }
INLINE {0} sqrt_{0}({0} x) { {0} r; __asm__("vsqrt{3} %1, %0" : "=v"(r) : "v"(x)); return r; }
INLINE {0} rint_{0}({0} x) { {0} r; __asm__(X86_ROUND "{3} $8, %1, %0" : "=v"(r) : "v"(x)); return r; }
INLINE {0} floor_{0}({0} x) { {0} r; __asm__(X86_ROUND "{3} $9, %1, %0" : "=v"(r) : "v"(x)); return r; }
INLINE {0} ceil_{0}({0} x) { {0} r; __asm__(X86_ROUND "{3} $10, %1, %0" : "=v"(r) : "v"(x)); return r; }
INLINE {0} trunc_{0}({0} x) { {0} r; __asm__(X86_ROUND "{3} $11, %1, %0" : "=v"(r) : "v"(x)); return r; }
#else
INLINE {0} max_{0}({0} a, {0} b) { return blend_{0}(({2})(a > b), a, b); }
INLINE {0} min_{0}({0} a, {0} b) { return blend_{0}(({2})(a < b), a, b); }
#if defined(__FP_FAST_FMA) || defined(__ARM_FEATURE_FMA)
INLINE {0} fma_{0}({0} a, {0} b, {0} c) { EACH_LANE a[lane] = __builtin_fma{4}(a[lane], b[lane], c[lane]); return a; }
#else
#define FMA_ROUNDS_TWICE
INLINE {0} fma_{0}({0} a, {0} b, {0} c) { return a * b + c; }
#endif
INLINE {0} sqrt_{0}({0} x) { EACH_LANE x[lane] = __builtin_sqrt{4}(x[lane]); return x; }
INLINE {0} rint_{0}({0} x) { EACH_LANE x[lane] = __builtin_rint{4}(x[lane]); return x; }
INLINE {0} floor_{0}({0} x) { EACH_LANE x[lane] = __builtin_floor{4}(x[lane]); return x; }
INLINE {0} ceil_{0}({0} x) { EACH_LANE x[lane] = __builtin_ceil{4}(x[lane]); return x; }
INLINE {0} trunc_{0}({0} x) { EACH_LANE x[lane] = __builtin_trunc{4}(x[lane]); return x; }
#endif
INLINE {2} sign_bit_{0}({0} x) { return ({2})x & ({2})splat_{0}(-0.0); }
INLINE {0} fabs_{0}({0} x) { return ({0})(({2})x & ~({2})splat_{0}(-0.0)); }
INLINE {0} copysign_{0}({0} x, {0} sign) { return ({0})(({2})fabs_{0}(x) | sign_bit_{0}(sign)); }
INLINE {0} maximum_{0}({0} a, {0} b) { return ({0})(({2})max_{0}(a, b) | ({2})(a != a)); }
INLINE {0} minimum_{0}({0} a, {0} b) { return ({0})(({2})min_{0}(a, b) | ({2})(a != a)); }
)";

// {0}: the dtype; {1}: the C type in memory.
constexpr std::string_view kRaw = R"(
typedef VECTOR({1}) raw_{0};
typedef raw_{0} __attribute__((aligned(1), may_alias)) unaligned_{0};
)";

constexpr std::string_view kSameWidth = R"(#define widen_{0}(x) (x)
#define narrow_{0}(x) (x)
)";

// For a narrow dtype, round_ brings a register into its range. What is stored has been through that.
// {1}: the instruction that extends it; {2}: `x`, wrapped. Compilers make poor code of a conversion by more than one
// size at a time.
constexpr std::string_view kSmallInteger = R"(INLINE i32 widen_{0}(raw_{0} x) {
#if X86 && !defined(__clang__)
  i32 r; __asm__("{1} %1, %0" : "=v"(r) : "vm"(x)); return r;
#else
  return convert(convert(x, i16), i32);
#endif
}
INLINE i32 round_{0}(i32 x) { return {2}; }
INLINE raw_{0} narrow_{0}(i32 x) { return convert(convert(x, i16), raw_{0}); }
)";

constexpr std::string_view kMask = R"(INLINE mask widen_mask(raw_mask x) { return convert(widen_u8(x) > 0, mask); }
INLINE raw_mask narrow_mask(mask x) { return narrow_u8(-convert(x, i32)); }
)";

constexpr std::string_view kBFloat16 = R"(INLINE f32 widen_bf16(raw_bf16 x) { return (f32)(convert(x, u32) << 16); }
INLINE raw_bf16 narrow_bf16(f32 x) { return convert((u32)x >> 16, u16); }
INLINE f32 round_bf16(f32 x) {
  u32 rounded = (u32)x + 0x7fff + ((u32)x >> 16 & 1);
  return (f32)((rounded | (u32)(x != x)) & 0xffff0000);
}
)";

constexpr std::string_view kHalf = R"(#if X86 && LANES >= 8
INLINE f32 widen_f16(raw_f16 x) { f32 r; __asm__("vcvtph2ps %1, %0" : "=v"(r) : "vm"(x)); return r; }
INLINE raw_f16 narrow_f16(f32 x) { raw_f16 r; __asm__("vcvtps2ph $0, %1, %0" : "=v"(r) : "v"(x)); return r; }
#else
INLINE f32 widen_f16(raw_f16 x) {
  i32 bits = convert(x, i32), size = bits & 0x7fff;
  i32 normal = (size << 13) + (112 << 23);
  f32 value = blend_f32(size < 0x400, convert(size, f32) * 0x1p-24f, (f32)(normal | ((size >= 0x7c00) & 0x7f800000)));
  return (f32)((u32)value | (u32)(bits & 0x8000) << 16);
}
INLINE raw_f16 narrow_f16(f32 x) {
  f32 size = min_f32(fabs_f32(x), splat_f32(65536));
  u32 normal = ((u32)size - (112 << 23) + 0xfff + ((u32)size >> 13 & 1)) >> 13;
  /* The last bit of 0.5 is worth as much as that of a subnormal half. */
  u32 bits = (u32)blend_f32(size < 0x1p-14f, (f32)((u32)(size + 0.5f) & 0x7ff), (f32)normal);
  return convert(bits | (u32)((x != x) & 0x200) | (u32)sign_bit_f32(x) >> 16, u16);
}
#endif
INLINE f32 round_f16(f32 x) { return widen_f16(narrow_f16(x)); }
)";

// {0}: the dtype; {1}: the C type in memory; {2}: the element. Lanes past `count` repeat the first, so that they
// fail a check only if it does.
constexpr std::string_view kAccess =
    R"(INLINE {2} load_{0}(const {1}* p) { return widen_{0}(*(const unaligned_{0}*)p); }
INLINE {2} spread_{0}(const {1}* p) { return widen_{0}(*p - (raw_{0}){}); }
INLINE {2} gather_{0}(const {1}* p, index_t step, index_t count) {
  raw_{0} raw = *p - (raw_{0}){};
#pragma GCC unroll 16
  for (int lane = 1; lane < LANES; ++lane) {
    if (lane >= count) break;
    raw[lane] = p[lane * step];
  }
  return widen_{0}(raw);
}
INLINE void store_{0}({1}* p, {2} x) { *(unaligned_{0}*)p = narrow_{0}(x); }
INLINE void scatter_{0}({1}* p, index_t step, index_t count, {2} x) {
  raw_{0} raw = narrow_{0}(x);
  for (index_t lane = 0; lane < count; ++lane) p[lane * step] = raw[lane];
}
)";

std::string element_part(Element element) {
  const bool wide = element == Element::I64 || element == Element::F64;
  const std::string_view name = element_name(element);
  const std::string_view bits = wide ? "i64" : "i32";
  if (!is_float(element)) return fill(kElement, {name, wide ? "long long" : "int", bits}) + fill(kInteger, {name});
  const std::string_view type = wide ? "double" : "float";
  return fill(kElement, {name, type, bits}) + fill(kFloat, {name, type, bits, wide ? "pd" : "ps", wide ? "" : "f"});
}

std::string conversions(ScalarType dtype) {
  const std::string_view name = storage_name(dtype);
  switch (dtype) {
    case ScalarType::Bool: return std::string(kMask);
    case ScalarType::Half: return std::string(kHalf);
    case ScalarType::BFloat16: return std::string(kBFloat16);
    case ScalarType::Byte: return fill(kSmallInteger, {name, "vpmovzxbd", "x & 0xff"});
    case ScalarType::Char: return fill(kSmallInteger, {name, "vpmovsxbd", "(i32)((u32)x << 24) >> 24"});
    case ScalarType::Short: return fill(kSmallInteger, {name, "vpmovsxwd", "(i32)((u32)x << 16) >> 16"});
    default: return fill(kSameWidth, {name});
  }
}

}  // namespace

std::string c_prelude(const Kernel& kernel) {
  std::set<Element> elements, with_math;
  std::set<ScalarType> dtypes;  // uint8 sorts before bool, which stands on it
  bool single_power = false;
  for (const Buffer& buffer : kernel.buffers) dtypes.insert(buffer.dtype);
  if (dtypes.contains(ScalarType::Bool)) dtypes.insert(ScalarType::Byte);
  for (const Instruction& instruction : kernel.body) {
    elements.insert(instruction.element);
    if (instruction.op == Op::Narrow) dtypes.insert(instruction.dtype);
    if (is_costly(instruction.op) && is_float(instruction.element)) with_math.insert(instruction.element);
    single_power |= instruction.op == Op::Pow && instruction.element == Element::F32;
  }
  if (single_power) elements.insert(Element::F64), with_math.insert(Element::F64);
  for (ScalarType dtype : dtypes) elements.insert(element_of(dtype));
  elements.erase(Element::Bool);

  const bool wide = elements.contains(Element::I64) || elements.contains(Element::F64);
  std::string text = fill(kCommon, {wide ? "8" : "4", wide ? "i64" : "i32"});
  for (Element element : elements) text += element_part(element);
  for (Element element : with_math) text += c_math(element);
  if (single_power) text += c_single_power();
  for (ScalarType dtype : dtypes) {
    const std::string_view name = storage_name(dtype), type = storage_type(dtype);
    text +=
        fill(kRaw, {name, type}) + conversions(dtype) + fill(kAccess, {name, type, element_name(element_of(dtype))});
  }
  return text;
}

}  // namespace torchscribe::kernels
