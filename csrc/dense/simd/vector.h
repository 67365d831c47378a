// The widest float vector of the instruction set that this file is being compiled for.
#pragma once

#include <cstdint>

#define TORCHSCRIBE_INLINE inline __attribute__((always_inline))

namespace torchscribe::dense::TORCHSCRIBE_ISA {

#define VECTOR_BYTES (4 * TORCHSCRIBE_LANES)
#define WIDEST_BITS 32
#define CONTRACTS
#include "simd/vectors.h"
#define FAMILY f
#define BITS 32
#include "simd/element.h"

inline constexpr int kVectorLanes = TORCHSCRIBE_LANES;
// A tile's sums fill three quarters of the registers, of which AVX-512 and NEON have 32.
#if TORCHSCRIBE_LANES == 16 || defined(__aarch64__)
inline constexpr int kPanelVectors = 4;
#else
inline constexpr int kPanelVectors = 2;
#endif
inline constexpr float kInfinity = __builtin_inff();

using Vector = f32;
using IntVector = i32;
using UnalignedVector = float __attribute__((vector_size(4 * kVectorLanes), aligned(4), may_alias));

TORCHSCRIBE_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

TORCHSCRIBE_INLINE Vector splat(float value) { return splat_f32(value); }
TORCHSCRIBE_INLINE Vector load(const float* from) { return *reinterpret_cast<const UnalignedVector*>(from); }
TORCHSCRIBE_INLINE void store(float* to, Vector value) { *reinterpret_cast<UnalignedVector*>(to) = value; }

// These touch only the first `count` floats, which may be more than a vector holds. The other lanes load as zero.
TORCHSCRIBE_INLINE Vector load(const float* from, int64_t count) {
  if (count >= kVectorLanes) return load(from);
  float lanes[kVectorLanes] = {};
  for (int lane = 0; lane < count; ++lane) lanes[lane] = from[lane];
  return load(lanes);
}
TORCHSCRIBE_INLINE void store(float* to, Vector value, int64_t count) {
  if (count >= kVectorLanes) return store(to, value);
  float lanes[kVectorLanes];
  store(lanes, value);
  for (int lane = 0; lane < count; ++lane) to[lane] = lanes[lane];
}

// Lanes of `a`, and past its end of `b`.
template <int... Lanes, typename V>
TORCHSCRIBE_INLINE V shuffle(V a, V b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Lanes...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Lanes...});
#endif
}

template <int Distance, int... Lanes>
TORCHSCRIBE_INLINE Vector swap_lanes(Vector x) {
  if constexpr (sizeof...(Lanes) == kVectorLanes) {
    return shuffle<(Lanes ^ Distance)...>(x, x);
  } else {
    return swap_lanes<Distance, Lanes..., sizeof...(Lanes)>(x);
  }
}

template <int Distance = kVectorLanes / 2, typename Combine>
TORCHSCRIBE_INLINE float reduce(Vector x, Combine combine) {
  if constexpr (Distance == 0) {
    return x[0];
  } else {
    return reduce<Distance / 2>(combine(x, swap_lanes<Distance>(x)), combine);
  }
}

TORCHSCRIBE_INLINE float sum_of(Vector x) {
  return reduce(x, [](Vector a, Vector b) { return a + b; });
}

// A NaN in x stays.
TORCHSCRIBE_INLINE Vector at_least(Vector x, Vector low) { return low > x ? low : x; }
TORCHSCRIBE_INLINE Vector at_most(Vector x, Vector high) { return high < x ? high : x; }
TORCHSCRIBE_INLINE Vector clamp(Vector x, Vector low, Vector high) { return at_most(at_least(x, low), high); }

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
