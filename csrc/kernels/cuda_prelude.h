// The parts of CUDA source that are the same in every kernel.
#pragma once

#include <string_view>

namespace torchscribe::kernels {

// The types and functions that render_expression() names.
inline constexpr std::string_view kCudaPrelude = R"(typedef float f32;
typedef double f64;
typedef int i32;
typedef unsigned u32;
typedef long long i64;
typedef unsigned long long u64;
typedef bool mask;
union number { i64 as_i64; i32 as_i32; f32 as_f32; f64 as_f64; };
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T part[N]; };

#define INLINE static __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < count; ++i)
#define convert(x, type) ((type)(x))
#define FOR_ANY(T) \
  INLINE T splat_##T(T x) { return x; } \
  INLINE T widen_##T(T x) { return x; } \
  INLINE T narrow_##T(T x) { return x; } \
  INLINE T select_##T(mask m, T a, T b) { return m ? a : b; } \
  INLINE T max_##T(T a, T b) { return a > b ? a : b; } \
  INLINE T min_##T(T a, T b) { return a < b ? a : b; }
FOR_ANY(mask) FOR_ANY(i32) FOR_ANY(i64) FOR_ANY(f32) FOR_ANY(f64)
#define FOR_SMALL(name, T) \
  INLINE i32 widen_##name(T x) { return x; } \
  INLINE i32 round_##name(i32 x) { return (T)x; } \
  INLINE T narrow_##name(i32 x) { return (T)x; }
FOR_SMALL(i16, short) FOR_SMALL(i8, signed char) FOR_SMALL(u8, unsigned char)
#define FROM_LIBRARY(name) \
  template <class... T> INLINE f32 name##_f32(T... x) { return name##f(x...); } \
  template <class... T> INLINE f64 name##_f64(T... x) { return name(x...); }
FROM_LIBRARY(fma) FROM_LIBRARY(fabs) FROM_LIBRARY(copysign) FROM_LIBRARY(fmod) FROM_LIBRARY(sqrt) FROM_LIBRARY(pow)
FROM_LIBRARY(floor) FROM_LIBRARY(ceil) FROM_LIBRARY(trunc) FROM_LIBRARY(rint)
FROM_LIBRARY(exp) FROM_LIBRARY(expm1) FROM_LIBRARY(log) FROM_LIBRARY(log1p) FROM_LIBRARY(log2)
FROM_LIBRARY(sin) FROM_LIBRARY(cos) FROM_LIBRARY(tanh) FROM_LIBRARY(erf) FROM_LIBRARY(atan)
#define GELU(T) \
  INLINE T gelu_##T(T x) { return x * T(0.5) * (erf_##T(x * T(0.7071067811865476)) + 1); } \
  INLINE T gelu_tanh_##T(T x) { \
    return x * T(0.5) * (tanh_##T((x + x * x * x * T(0.044715)) * T(0.7978845608028654)) + 1); }
GELU(f32) GELU(f64)

// A kernel may start while the one before it is still running, which hides the gap between them. Until each of its
// threads has taken its turn, that thread may do nothing with memory but prefetch it.
constexpr int LINE = 128;
#if __CUDA_ARCH__ >= 900
INLINE void take_turn() { asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory"); }
INLINE void prefetch(const void* line) { asm volatile("prefetch.global.L2 [%0];" :: "l"(line)); }
#elif defined(__CUDA_ARCH__)
INLINE void take_turn() {}
INLINE void prefetch(const void*) {}
#endif

// Exactly a / b. Zeros are common, and would send a whole warp down the slow path of the division.
INLINE f32 divide_f32(f32 a, f32 b) {
  const bool is_zero = (a == 0) & (fabsf(b) >= 0x1p-126f);
  const f32 quotient = (is_zero ? 1.0f : a) / b;
  return is_zero ? a * quotient : quotient;
}
INLINE f64 maximum_f64(f64 a, f64 b) { return a > b || a != a ? a : b; }
INLINE f64 minimum_f64(f64 a, f64 b) { return a < b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE f32 maximum_f32(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE f32 minimum_f32(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
// The first operand goes to the upper half.
INLINE f32 round_bf16(f32 x) {
  u32 bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
  return __uint_as_float(bits);
}
#else
INLINE f32 maximum_f32(f32 a, f32 b) { return a > b || a != a ? a : b; }
INLINE f32 minimum_f32(f32 a, f32 b) { return a < b || a != a ? a : b; }
INLINE f32 round_bf16(f32 x) {
  const u32 bits = __float_as_uint(x);
  return __uint_as_float(x != x ? 0x7fc00000 : (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}
#endif
#ifdef __CUDA_ARCH__
INLINE f32 widen_f16(unsigned short x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
INLINE unsigned short narrow_f16(f32 x) { unsigned short r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
#endif
INLINE f32 round_f16(f32 x) { return widen_f16(narrow_f16(x)); }
INLINE f32 widen_bf16(unsigned short x) { return __uint_as_float((u32)x << 16); }
// What is stored has been rounded already.
INLINE unsigned short narrow_bf16(f32 x) { return __float_as_uint(x) >> 16; }
)";

// Gives every thread of a team the team's total. All threads of the block must call it.
inline constexpr std::string_view kCudaFold = R"(
template <class T, class Combine> INLINE T fold(T x, u64* board, Combine combine) {
  // The numbers of a team's threads differ in the bits from `first` up to `last`.
  const u32 first = ACROSS ? blockDim.x : 1, last = ACROSS ? blockDim.x * blockDim.y : blockDim.x;
  EACH(bit, 5) {
    if (1u << bit >= first && 1u << bit < last) x = combine(x, (T)__shfl_xor_sync(0xffffffff, x, 1 << bit));
  }
  const u32 hop = first > 32 ? first : 32, thread = threadIdx.y * blockDim.x + threadIdx.x;
  if (last <= hop) return x;
  T* const totals = (T*)board;
  __syncthreads();  // the last totals have been read
  totals[thread] = x;
  __syncthreads();  // these have been written
  if (!ACROSS) {
    // Each lane takes the total of one of the team's warps.
    x = totals[(thread & ~(last - 1)) + (thread * 32 & (last - 1))];
    EACH(bit, 4) if (32u << bit < last) x = combine(x, (T)__shfl_xor_sync(0xffffffff, x, 1 << bit));
    return x;
  }
  const u32 base = thread & ~(last - hop);
  x = totals[base];
  for (u32 other = hop; other < last; other += hop) x = combine(x, totals[base + other]);
  return x;
}
)";

// The offset for a position of a gather. The numbers are a Lookup.
inline constexpr std::string_view kCudaLookup = R"(
INLINE i64 look_up(i64 position, const number* numbers, bool& in_range) {
  if (position < 0) position += numbers[2].as_i64;
  const bool found = (u64)position < (u64)numbers[0].as_i64;
  in_range &= found;
  return found ? position * numbers[1].as_i64 : 0;
}
)";

}  // namespace torchscribe::kernels
