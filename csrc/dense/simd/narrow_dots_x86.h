// Products of int8 and int4 weights with AVX2 or AVX-512, with VNNI and without.
#pragma once

#include "dense/simd/narrow_dots.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

// Rounding works on eight lanes under every instruction set.
using Floats8 = float __attribute__((vector_size(32)));
using Ints8 = int32_t __attribute__((vector_size(32)));

// As integers, among which a NaN is the largest.
TORCHSCRIBE_INLINE Ints8 magnitude_bits(Floats8 x) { return Ints8(x) & 0x7fffffff; }
TORCHSCRIBE_INLINE Ints8 larger(Ints8 a, Ints8 b) { return a > b ? a : b; }
template <int Distance, typename V>
TORCHSCRIBE_INLINE V swapped(V x) {
  return shuffle<Distance, 1 ^ Distance, 2 ^ Distance, 3 ^ Distance, 4 ^ Distance, 5 ^ Distance, 6 ^ Distance,
                 7 ^ Distance>(x, x);
}

template <int Length>
struct ByteDot : ByteRuns<Length> {
  using ByteRuns<Length>::kRun;
  using typename ByteRuns<Length>::Run;

  static TORCHSCRIBE_INLINE uint32_t measure(const float* values, Run& run) {
    Ints8 bounds = {};
    for (int k = 0; k < kRun; k += 8) bounds = larger(bounds, magnitude_bits(_mm256_loadu_ps(values + k)));
    return run.step = largest_of(bounds);
  }

 protected:
  static TORCHSCRIBE_INLINE uint32_t largest_of(Ints8 x) {
    x = larger(x, swapped<4>(x));
    x = larger(x, swapped<2>(x));
    return larger(x, swapped<1>(x))[0];
  }

  // Lane 0 of the result sums the first two of each four codes, and lane 2 the rest.
  static TORCHSCRIBE_INLINE Ints8 write_codes(const float* values, float per_unit, Run& run) {
    const float factor = ByteRuns<Length>::choose_step(per_unit, run);
    Ints8 sums = {};
    for (int k = 0; k < kRun; k += 16) {
      const __m256i first = _mm256_cvtps_epi32(_mm256_loadu_ps(values + k) * factor);
      const __m256i second = _mm256_cvtps_epi32(_mm256_loadu_ps(values + k + 8) * factor);
      sums += Ints8(first) + Ints8(second);
      // Packing works within each half of a register.
      const __m256i shorts = _mm256_packs_epi32(first, second);
      const __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
      _mm_storeu_si128(reinterpret_cast<__m128i*>(run.words + k / 4), _mm_shuffle_epi32(bytes, 0xd8));
    }
    sums += swapped<4>(sums);
    return sums + swapped<1>(sums);
  }
};

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

template <Precision P>
struct VnniDot : ByteDot<kNarrowDepth>, WideSums {
  static constexpr Precision kPrecision = P;
  static constexpr int kParts = P == Precision::Int4 ? 2 : 1;

  static TORCHSCRIBE_INLINE void round(const float* values, float per_unit, Run& run) {
    const Ints8 sums = write_codes(values, per_unit, run);
    run.start = -kBlockLayouts[int(P)].zero_point * (sums[0] + sums[2]);
    run.step = __builtin_bit_cast(uint32_t, float(run.step));
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return kParts == 1 ? word : nibbles(word, part); }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) {
#if TORCHSCRIBE_LANES == 16
    return Sum(_mm512_dpbusd_epi32(__m512i(sum), __m512i(weights), __m512i(x)));
#else
    return Sum(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(weights), __m256i(x)));
#endif
  }
};

using Int8Dot = VnniDot<Precision::Int8>;
using Int4Dot = VnniDot<Precision::Int4>;

#else

using Shorts = uint16_t __attribute__((vector_size(4 * kVectorLanes)));

#if TORCHSCRIBE_LANES == 16
TORCHSCRIBE_INLINE Shorts byte_pairs(Words a, Words b) { return Shorts(_mm512_maddubs_epi16(__m512i(a), __m512i(b))); }
TORCHSCRIBE_INLINE IntVector short_pairs(Shorts a, Words b) {
  return IntVector(_mm512_madd_epi16(__m512i(a), __m512i(b)));
}
#else
TORCHSCRIBE_INLINE Shorts byte_pairs(Words a, Words b) { return Shorts(_mm256_maddubs_epi16(__m256i(a), __m256i(b))); }
TORCHSCRIBE_INLINE IntVector short_pairs(Shorts a, Words b) {
  return IntVector(_mm256_madd_epi16(__m256i(a), __m256i(b)));
}
#endif

// Without VNNI, a column has two sums of 16 bits: one for the first two of each four products, and one for the rest.
// They may wrap on the way, as long as they end in range and no pair of products saturates.
template <Precision P, int Length>
struct PairDot : ByteDot<Length> {
  static constexpr Precision kPrecision = P;
  using Sum = Shorts;
  using Total = IntVector;
  using typename ByteDot<Length>::Run;

  static TORCHSCRIBE_INLINE void round(const float* values, float per_unit, Run& run) {
    const __m128i sums = _mm256_castsi256_si128(__m256i(ByteDot<Length>::write_codes(values, per_unit, run)));
    const __m128i starts = _mm_mullo_epi16(sums, _mm_set1_epi16(-kBlockLayouts[int(P)].zero_point));
    run.start = _mm_cvtsi128_si32(_mm_shuffle_epi8(starts, _mm_cvtsi32_si128(0x09080100)));
    run.step *= 0x10001;
  }
  static TORCHSCRIBE_INLINE Sum start(const Run& run, Vector) { return Sum(IntVector{} + run.start); }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) {
    sum += byte_pairs(weights, x);
    asm("" : "+v"(sum));  // or the compiler gathers a run's products before it adds them, and runs out of registers
    return sum;
  }
  static TORCHSCRIBE_INLINE Total end(Sum sum, const Run& run) { return short_pairs(sum, Words{} + run.step); }
  static TORCHSCRIBE_INLINE Vector finish(Total total, Vector scales, Vector result) {
    return result + to_floats(total) * scales;
  }
};

// The step is chosen so that nothing overflows, whatever the weights. A pair is at most 255 times 128. A sum is at most
// 128 times the magnitudes of its eight codes, which stay within 255: 251 and their rounding. That costs little in a
// run with an outlier, which is where the error lies, and the shorter run wins it back.
struct Int8Dot : PairDot<Precision::Int8, 16> {
  static constexpr int kParts = 1;

  static TORCHSCRIBE_INLINE uint32_t measure(const float* values, Run& run) {
    const Floats8 first = _mm256_loadu_ps(values), second = _mm256_loadu_ps(values + 8);
    const Floats8 even = shuffle<0, 2, 8, 10, 4, 6, 12, 14>(first, second);
    const Floats8 odd = shuffle<1, 3, 9, 11, 5, 7, 13, 15>(first, second);
    const Ints8 pairs = larger(larger(magnitude_bits(even), magnitude_bits(odd)), magnitude_bits(even + odd));
    Floats8 magnitudes = Floats8(magnitude_bits(even)) + Floats8(magnitude_bits(odd));
    magnitudes += swapped<4>(magnitudes);
    magnitudes += swapped<2>(magnitudes);
    return run.step = largest_of(larger(pairs, Ints8(magnitudes * (127.0f / 251))));
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int) { return word; }
};

// A sum is at most 8 times 16 codes.
struct Int4Dot : PairDot<Precision::Int4, kNarrowDepth> {
  static constexpr int kParts = 2;

  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return nibbles(word, part); }
};

#endif

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
