// Products of int8 and int4 weights with ARM's dot-product instructions.
#pragma once

#include <arm_neon.h>

#include "dense/simd/narrow_dots.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

// SDOT takes both sides as signed. Codes of four bits read the same that way. Those of eight lose their zero point as
// their top bit is flipped.
template <Precision P>
struct NeonDot : ByteRuns<kNarrowDepth>, WideSums {
  static constexpr Precision kPrecision = P;
  static constexpr int kParts = P == Precision::Int4 ? 2 : 1;

  // As an integer, among which a NaN is the largest.
  static TORCHSCRIBE_INLINE uint32_t measure(const float* values, Run& run) {
    uint32x4_t bounds = {};
    for (int k = 0; k < kRun; k += 4) bounds = vmaxq_u32(bounds, uint32x4_t(magnitude(load(values + k))));
    return run.step = vmaxvq_u32(bounds);
  }
  static TORCHSCRIBE_INLINE void round(const float* values, float per_unit, Run& run) {
    const float factor = choose_step(per_unit, run);
    const auto four = [&](int k) { return vqmovn_s32(vcvtnq_s32_f32(float32x4_t(load(values + k) * factor))); };
    const auto eight = [&](int k) { return vqmovn_s16(vcombine_s16(four(k), four(k + 4))); };
    int32_t sum = 0;
    for (int k = 0; k < kRun; k += 16) {
      const int8x16_t codes = vcombine_s8(eight(k), eight(k + 8));
      vst1q_s8(reinterpret_cast<int8_t*>(run.words + k / 4), codes);
      sum += vaddlvq_s8(codes);
    }
    run.start = kParts == 1 ? 0 : -kBlockLayouts[int(P)].zero_point * sum;
    run.step = __builtin_bit_cast(uint32_t, float(run.step));
  }
  static TORCHSCRIBE_INLINE Words part_of(Words word, int part) {
    return kParts == 1 ? word ^ 0x80808080 : nibbles(word, part);
  }
  static TORCHSCRIBE_INLINE Sum add(Sum sum, Words weights, Words x) {
    return Sum(vdotq_s32(int32x4_t(sum), int8x16_t(weights), int8x16_t(x)));
  }
};

using Int8Dot = NeonDot<Precision::Int8>;
using Int4Dot = NeonDot<Precision::Int4>;

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
