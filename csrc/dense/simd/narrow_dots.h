// How a narrow precision is multiplied, and how activations are rounded for that. The integer ones are finished for
// each architecture, in narrow_dots_x86.h and narrow_dots_neon.h.
//
// A row of activations is held in runs of kRun values. A word of weights gives kParts vectors. Each is multiplied with
// four bytes of a run and added to a Sum. The sums of a block's runs make a Total, which joins the result.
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
  using Total = Vector;

  static TORCHSCRIBE_INLINE uint32_t measure(const float*, Run&) { return 0; }
  static TORCHSCRIBE_INLINE float unit_for(float) { return 1; }
  static TORCHSCRIBE_INLINE void round(const float* values, float, Run& run) {
    __builtin_memcpy(run.words, values, sizeof(run.words));
  }
  static TORCHSCRIBE_INLINE Sum start(const Run&, Vector result) { return result; }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) { return part ? word & 0xffff0000 : word << 16; }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) { return sum + Vector(weights) * Vector(x); }
  static TORCHSCRIBE_INLINE Total end(Sum sum, const Run&) { return sum; }
  static TORCHSCRIBE_INLINE Vector finish(Total total, Vector, Vector) { return total; }
};

// Activations as signed bytes. A run's step is a whole number of the row's unit, so that integers can carry it. The
// weights' codes are unsigned, so a sum starts from what takes their zero point away again.
template <int Length>
struct ByteRuns {
  static constexpr int kRun = Length;
  static constexpr int kMostUnits = 16383;  // four sums of 16 bits times this fit 32 bits
  struct Run {
    Word words[kRun / 4];
    Word step;  // at first, the bits of the magnitude that is to become 127
    int32_t start;
  };

  static TORCHSCRIBE_INLINE float unit_for(float largest) {
    return largest * (1.0f / 127 / (kMostUnits - 1)) + __FLT_MIN__;
  }
  // Returns the factor that makes codes of the run's values.
  static TORCHSCRIBE_INLINE float choose_step(float per_unit, Run& run) {
    const int32_t units = int32_t(__builtin_bit_cast(float, run.step) * per_unit * (1.0f / 127)) + 1;
    run.step = units;
    return per_unit / units;
  }
};

TORCHSCRIBE_INLINE Words nibbles(Words word, int part) { return (part ? word >> 4 : word) & 0x0f0f0f0f; }

// For an instruction that adds four products of bytes to a sum of 32 bits. A run's step is a float's bits.
struct WideSums {
  using Sum = IntVector;
  using Total = Vector;

  static TORCHSCRIBE_INLINE Sum start(const auto& run, Vector) { return IntVector{} + run.start; }
  static TORCHSCRIBE_INLINE Total end(Sum sum, const auto& run) { return to_floats(sum) * Vector(Words{} + run.step); }
  static TORCHSCRIBE_INLINE Vector finish(Total total, Vector scales, Vector result) { return result + total * scales; }
};

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
