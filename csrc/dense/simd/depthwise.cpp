#include "dense/image.h"
#include "dense/simd/vector.h"

#define EVERY _Pragma("GCC unroll 32")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

// The last vector overlaps the one before it, so that it is whole.
TORCHSCRIBE_INLINE int64_t whole(int64_t channel, int64_t channels) {
  return channels < kVectorLanes ? 0 : smaller(channel, channels - kVectorLanes);
}

[[gnu::noinline]] void store_few(float* to, Vector value, int64_t count) { store(to, value, count); }

// Computes `Pixels` neighbours at a time, so that each input is loaded once for all the sums that it is part of.
template <int Size, int Stride, int Pixels>
void convolve_runs(const DepthwiseLine& p) {
  constexpr int kSpan = (Pixels - 1) * Stride + Size;
  const int64_t step = p.pixel_step, channels = p.channels, line_step = p.width * step;
  const int64_t top = p.line * p.y.stride - p.y.padding;
  const int64_t first_row = top < 0 ? -top : 0, rows = smaller(p.y.size, p.height - top) - first_row;
  for (int64_t x = 0; x < p.out_width; x += Pixels) {
    const int64_t left = x * Stride - p.x.padding, count = p.out_width - x;
    uint32_t inside = 0;
    for (int j = 0; j < kSpan; ++j) inside |= uint32_t{left + j >= 0 && left + j < p.width} << j;
    for (int64_t next = 0; next < channels; next += kVectorLanes) {
      const int64_t channel = whole(next, channels);
      Vector sums[Pixels];
      EVERY for (int i = 0; i < Pixels; ++i) sums[i] = load(p.bias + channel);
      const float* weights = p.weights + first_row * Size * step + channel;
      int64_t start = (top + first_row) * line_step + left * step + channel;
      for (int64_t row = 0; row < rows; ++row, start += line_step) {
        Vector taps[Size];
        EVERY for (int k = 0; k < Size; ++k, weights += step) taps[k] = load(weights);
        int64_t at = start;
        EVERY for (int j = 0; j < kSpan; ++j, at += step) {
          // Hidden from the compiler, which would keep each offset and each test in a stack slot of its own.
          asm("" : "+r"(at), "+r"(inside));
          if (!(inside >> j & 1)) [[unlikely]] {
            continue;
          }
          const Vector value = load(p.image + at);
          EVERY for (int i = 0; i < Pixels; ++i) {
            if (j >= i * Stride && j < i * Stride + Size) sums[i] += value * taps[j - i * Stride];
          }
        }
      }
      const Vector low = splat(p.low), high = splat(p.high);
      float* out = p.out + x * step + channel;
      if (count >= Pixels && channels >= kVectorLanes) [[likely]] {
        EVERY for (int i = 0; i < Pixels; ++i, out += step) store(out, clamp(sums[i], low, high));
        continue;
      }
      Vector spilled[Pixels];
      EVERY for (int i = 0; i < Pixels; ++i) spilled[i] = sums[i];
      for (int i = 0; i < smaller(count, Pixels); ++i)
        store_few(out + i * step, clamp(spilled[i], low, high), channels);
    }
  }
}

// Seven sums, seven taps and an input are what sixteen registers hold.
template <int Size, int Stride>
void convolve_in_runs(const DepthwiseLine& p) {
  const auto cost = [&](int64_t pixels) { return (p.out_width + pixels - 1) / pixels * (pixels + 2); };
  cost(7) <= cost(4) ? convolve_runs<Size, Stride, 7>(p) : convolve_runs<Size, Stride, 4>(p);
}

void convolve_any(const DepthwiseLine& p) {
  const int64_t step = p.pixel_step, channels = p.channels;
  for (int64_t x = 0; x < p.out_width; ++x) {
    const int64_t left = x * p.x.stride - p.x.padding, top = p.line * p.y.stride - p.y.padding;
    const int64_t first = left < 0 ? (p.x.dilation - 1 - left) / p.x.dilation : 0;
    const int64_t end = smaller(p.x.size, (p.width - left + p.x.dilation - 1) / p.x.dilation);
    for (int64_t next = 0; next < channels; next += kVectorLanes) {
      const int64_t channel = whole(next, channels);
      Vector sum = load(p.bias + channel);
      for (int64_t row = 0, y = top; row < p.y.size; ++row, y += p.y.dilation) {
        if (y < 0 || y >= p.height) continue;
        Vector part = {};
        for (int64_t k = first; k < end; ++k) {
          part += load(p.image + (y * p.width + left + k * p.x.dilation) * step + channel) *
                  load(p.weights + (row * p.x.size + k) * step + channel);
        }
        sum += part;
      }
      store(p.out + x * step + channel, clamp(sum, splat(p.low), splat(p.high)), channels);
    }
  }
}

}  // namespace

void convolve_depthwise(const DepthwiseLine& p) {
  if (p.x.dilation != 1 || p.y.dilation != 1 || p.x.stride > 2) return convolve_any(p);
  switch (p.x.size) {
    case 3: return p.x.stride == 1 ? convolve_in_runs<3, 1>(p) : convolve_in_runs<3, 2>(p);
    case 5: return p.x.stride == 1 ? convolve_in_runs<5, 1>(p) : convolve_in_runs<5, 2>(p);
    case 7: return p.x.stride == 1 ? convolve_in_runs<7, 1>(p) : convolve_any(p);
    default: return convolve_any(p);
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
