// How this instruction set multiplies each narrow format, and how it rounds activations for that.
//
// A row of activations is held in runs of kRun values. A word of weights gives kParts vectors. Each is multiplied with
// four bytes of a run and added to a Sum, which joins the result at the end of the run.
#pragma once

#include "dense/simd/narrow_words.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

using Word = uint32_t __attribute__((may_alias));

// Activations stay floats.
struct Bfloat16Dot {
  static constexpr Precision kPrecision = Precision::Bfloat16;
  static constexpr int kRun = kNarrowDepth, kParts = 2;
  struct Run {
    Word words[kRun];
  };
  using Sum = Vector;

  static TORCHSCRIBE_INLINE bool round(const float* values, Run& run) {
    __builtin_memcpy(run.words, values, sizeof(run.words));
    return true;
  }
  static TORCHSCRIBE_INLINE Sum start(const Run&, Vector result) { return result; }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return part ? word & 0xffff0000 : word << 16; }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) { return sum + Vector(weights) * Vector(x); }
  static TORCHSCRIBE_INLINE Vector finish(Sum sum, const Run&, Vector, Vector) { return sum; }
};

#if defined(__AVX2__)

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

// Activations as signed bytes, each run on a scale of its own. The weights' codes are unsigned, so a sum starts from
// what takes their zero point away again.
template <int Length>
struct ByteDot {
  static constexpr int kRun = Length;
  struct Run {
    Word words[kRun / 4];
    float scale;
    int32_t start;
  };
  using Sum = IntVector;

  static TORCHSCRIBE_INLINE Sum start(const Run& run, Vector) { return IntVector{} + run.start; }
  static TORCHSCRIBE_INLINE Vector finish(Sum sum, const Run& run, Vector scales, Vector result) {
    return result + to_floats(sum) * scales * run.scale;
  }

 protected:
  // The largest of `bounds` becomes 127. Lane 0 of the result sums the first two of each four codes, and lane 2 the
  // rest.
  static TORCHSCRIBE_INLINE Ints8 round_to(Ints8 bounds, const float* values, Run& run) {
    bounds = larger(bounds, swapped<4>(bounds));
    bounds = larger(bounds, swapped<2>(bounds));
    const Floats8 scale = Floats8(larger(bounds, swapped<1>(bounds))) * (1.0f / 127) + __FLT_MIN__;
    const Floats8 factor = 1 / scale;
    run.scale = scale[0];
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

  static TORCHSCRIBE_INLINE Ints8 round_to_largest(const float* values, Run& run) {
    Ints8 bounds = {};
    for (int k = 0; k < kRun; k += 8) bounds = larger(bounds, magnitude_bits(_mm256_loadu_ps(values + k)));
    return round_to(bounds, values, run);
  }

  static TORCHSCRIBE_INLINE bool is_finite(const Run& run) { return run.scale < kInfinity; }
};

TORCHSCRIBE_INLINE Words nibbles(Words word, int part) { return (part ? word >> 4 : word) & 0x0f0f0f0f; }

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

template <Precision Weights, int ZeroPoint, int Parts>
struct VnniDot : ByteDot<kNarrowDepth> {
  static constexpr Precision kPrecision = Weights;
  static constexpr int kParts = Parts;

  static TORCHSCRIBE_INLINE bool round(const float* values, Run& run) {
    const Ints8 sums = round_to_largest(values, run);
    run.start = -ZeroPoint * (uint32_t(sums[0]) + sums[2]);
    return is_finite(run);
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return Parts == 1 ? word : nibbles(word, part); }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) {
#if TORCHSCRIBE_LANES == 16
    return Sum(_mm512_dpbusd_epi32(__m512i(sum), __m512i(weights), __m512i(x)));
#else
    return Sum(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(weights), __m256i(x)));
#endif
  }
};

using Int8Dot = VnniDot<Precision::Int8, 128, 1>;
using Int4Dot = VnniDot<Precision::Int4, 8, 2>;

#else

// Without VNNI, a column has two sums of 16 bits: one for the first two of each four products, and one for the rest.
// They may wrap on the way, as long as they end in range and no pair of products saturates.
template <int Length, int ZeroPoint>
struct PairDot : ByteDot<Length> {
  using Shorts = uint16_t __attribute__((vector_size(4 * kVectorLanes)));
  using Sum = Shorts;
  using typename ByteDot<Length>::Run;

  static TORCHSCRIBE_INLINE Sum start(const Run& run, Vector) { return Sum(IntVector{} + run.start); }
#if TORCHSCRIBE_LANES == 16
  static TORCHSCRIBE_INLINE Sum pairs(Words a, Words b) { return Sum(_mm512_maddubs_epi16(__m512i(a), __m512i(b))); }
  static TORCHSCRIBE_INLINE IntVector join(Sum x) {
    return IntVector(_mm512_madd_epi16(__m512i(x), __m512i(Sum{} + 1)));
  }
#else
  static TORCHSCRIBE_INLINE Sum pairs(Words a, Words b) { return Sum(_mm256_maddubs_epi16(__m256i(a), __m256i(b))); }
  static TORCHSCRIBE_INLINE IntVector join(Sum x) {
    return IntVector(_mm256_madd_epi16(__m256i(x), __m256i(Sum{} + 1)));
  }
#endif
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) { return in_order(sum + pairs(weights, x)); }
  static TORCHSCRIBE_INLINE Vector finish(Sum sum, const Run& run, Vector scales, Vector result) {
    return ByteDot<Length>::finish(join(sum), run, scales, result);
  }

 protected:
  static TORCHSCRIBE_INLINE bool start_from(Ints8 sums, Run& run) {
    const __m128i starts = _mm256_castsi256_si128(_mm256_mullo_epi16(__m256i(sums), _mm256_set1_epi16(-ZeroPoint)));
    run.start = _mm_cvtsi128_si32(_mm_shuffle_epi8(starts, _mm_cvtsi32_si128(0x09080100)));
    return ByteDot<Length>::is_finite(run);
  }

 private:
  // Or the compiler gathers a run's products before it adds them, and runs out of registers.
  static TORCHSCRIBE_INLINE Sum in_order(Sum sum) {
    asm("" : "+v"(sum));
    return sum;
  }
};

// The scale is chosen so that nothing overflows, whatever the weights. A pair is at most 255 times 128. A sum is at
// most 128 times the magnitudes of its eight codes, which stay within 255: 251 and their rounding. That costs little in
// a run with an outlier, which is where the error lies, and the shorter run wins it back.
struct Int8Dot : PairDot<16, 128> {
  static constexpr Precision kPrecision = Precision::Int8;
  static constexpr int kParts = 1;

  static TORCHSCRIBE_INLINE bool round(const float* values, Run& run) {
    Ints8 bounds = {};
    Floats8 magnitudes = {};
    for (int k = 0; k < kRun; k += 8) {
      const Floats8 x = _mm256_loadu_ps(values + k);
      bounds = larger(bounds, larger(magnitude_bits(x), magnitude_bits(x + swapped<1>(x))));
      magnitudes += Floats8(magnitude_bits(x));
    }
    magnitudes += swapped<4>(magnitudes);
    magnitudes += swapped<1>(magnitudes);
    return start_from(round_to(larger(bounds, magnitude_bits(magnitudes * (127.0f / 251))), values, run), run);
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int) { return word; }
};

// A sum is at most 8 times 16 codes.
struct Int4Dot : PairDot<kNarrowDepth, 8> {
  static constexpr Precision kPrecision = Precision::Int4;
  static constexpr int kParts = 2;

  static TORCHSCRIBE_INLINE bool round(const float* values, Run& run) {
    return start_from(round_to_largest(values, run), run);
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return nibbles(word, part); }
};

#endif
#endif

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
