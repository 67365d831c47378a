// Reads the scales and words of narrow weights, a vector of columns at a time.
#pragma once

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#include "dense/narrow.h"
#include "dense/simd/vector.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

using Words = uint32_t __attribute__((vector_size(4 * kVectorLanes)));
using Halves = uint16_t __attribute__((vector_size(2 * kVectorLanes)));
using UnalignedWords = uint32_t __attribute__((vector_size(4 * kVectorLanes), aligned(1), may_alias));
using UnalignedHalves = uint16_t __attribute__((vector_size(2 * kVectorLanes), aligned(1), may_alias));

TORCHSCRIBE_INLINE Words load_words(const uint8_t* from) { return *reinterpret_cast<const UnalignedWords*>(from); }

TORCHSCRIBE_INLINE Vector load_scales(const uint8_t* from) {
#if defined(__AVX2__) && TORCHSCRIBE_LANES == 8  // GCC would convert it in two halves
  return Vector(Words(_mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)))) << 16);
#else
  return Vector(__builtin_convertvector(*reinterpret_cast<const UnalignedHalves*>(from), Words) << 16);
#endif
}

TORCHSCRIBE_INLINE Vector to_floats(IntVector x) { return __builtin_convertvector(x, Vector); }
TORCHSCRIBE_INLINE Vector magnitude(Vector x) { return Vector(Words(x) & 0x7fffffff); }

// For magnitudes below 2^22.
TORCHSCRIBE_INLINE IntVector nearest_integer(Vector x) {
  const Vector shift = splat(0x1.8p23f);
  return IntVector(x + shift) - IntVector(shift);
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
