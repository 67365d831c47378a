#include "dense/planes.h"

#include "dense/simd/vector.h"

#define UNROLLED _Pragma("GCC unroll 8")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr int kVectorsAtOnce = 4;

template <int Count>
TORCHSCRIBE_INLINE void correlate(const float* plane, const int64_t* offsets, const float* other, int64_t length,
                                  float* sums) {
  Vector parts[Count] = {};
  for (int64_t i = 0; i < length; i += kVectorLanes) {
    const Vector factor = load(other + i);
    UNROLLED for (int t = 0; t < Count; ++t) parts[t] += factor * load(plane + offsets[t] + i);
  }
  UNROLLED for (int t = 0; t < Count; ++t) sums[t] += sum_of(parts[t]);
}

// The last piece of a row steps back to end with it.
template <int Floats>
TORCHSCRIBE_INLINE void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                                  int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    for (int64_t c = 0; c < columns; c += Floats) {
      const int64_t at = smaller(c, columns - Floats);
      __builtin_memcpy(to + at, from + at, Floats * sizeof(float));
    }
  }
}

}  // namespace

void filter_plane(const Taps& taps, const float* weights, float start, int64_t length, float* result) {
  for (int64_t i = 0; i < length; i += kVectorsAtOnce * kVectorLanes) {
    Vector sums[kVectorsAtOnce];
    UNROLLED for (Vector& sum : sums) sum = splat(start);
    for (int64_t t = 0; t < taps.count; ++t) {
      const float* from = taps.plane + taps.offsets[t] + i;
      UNROLLED for (int v = 0; v < kVectorsAtOnce; ++v) sums[v] += splat(weights[t]) * load(from + v * kVectorLanes);
    }
    UNROLLED for (int v = 0; v < kVectorsAtOnce; ++v) store(result + i + v * kVectorLanes, sums[v]);
  }
}

void correlate_planes(const Taps& taps, const float* other, int64_t length, float* sums) {
  int64_t t = 0;
  for (; t + 5 <= taps.count; t += 5) correlate<5>(taps.plane, taps.offsets + t, other, length, sums + t);
  for (; t + 4 <= taps.count; t += 4) correlate<4>(taps.plane, taps.offsets + t, other, length, sums + t);
  for (; t < taps.count; ++t) correlate<1>(taps.plane, taps.offsets + t, other, length, sums + t);
}

void copy_plane(const float* from, int64_t from_stride, int64_t from_step, float* to, int64_t to_stride,
                int64_t to_step, int64_t rows, int64_t columns) {
  if (from_step == 1 && to_step == 1 && columns >= 4) {
    return (columns >= 8 ? copy_rows<8> : copy_rows<4>)(from, from_stride, to, to_stride, rows, columns);
  }
  for (int64_t r = 0; r < rows; ++r, from += from_stride, to += to_stride) {
    _Pragma("GCC unroll 4") for (int64_t c = 0; c < columns; ++c) to[c * to_step] = from[c * from_step];
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
