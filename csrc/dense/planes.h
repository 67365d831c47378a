// Filters of one channel, over planes that are flat and padded, so that each tap is one offset.
#pragma once

#include <cstdint>

#include "dense/isa.h"

namespace torchscribe::dense {

// They work in whole vectors, so every array needs this many floats to spare at its end.
inline constexpr int64_t kPlaneSlack = 64;

struct Taps {
  const float* plane;
  const int64_t* offsets;
  int64_t count;
};

TORCHSCRIBE_PER_ISA(
    // result[i] = start + the sum of weights[t] * plane[i + offsets[t]]
    void filter_plane(const Taps& taps, const float* weights, float start, int64_t length, float* result);
    // sums[t] += the sum of other[i] * plane[i + offsets[t]]. `other` ends in zeros.
    void correlate_planes(const Taps& taps, const float* other, int64_t length, float* sums);
    // to[r * to_stride + c * to_step] = from[r * from_stride + c * from_step]
    void copy_plane(const float* from, int64_t from_stride, int64_t from_step, float* to, int64_t to_stride,
                    int64_t to_step, int64_t rows, int64_t columns);)

}  // namespace torchscribe::dense
