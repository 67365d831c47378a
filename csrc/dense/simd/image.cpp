// Pooling, elementwise operations and changes of layout.
#include "dense/image.h"

#include "dense/simd/vector.h"

#define EVERY _Pragma("GCC unroll 4")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

template <int Count>
struct Vectors {
  static constexpr int kCount = Count;
};

// Calls `visit` for groups of whole vectors that cover the channels. The last may overlap the one before it.
template <class Visit>
TORCHSCRIBE_INLINE void for_each_group(int64_t channels, Visit visit) {
  int64_t channel = 0;
  for (; channel + 4 * kVectorLanes <= channels; channel += 4 * kVectorLanes) visit(channel, Vectors<4>());
  for (; channel < channels; channel += kVectorLanes) {
    visit(channels < kVectorLanes ? 0 : smaller(channel, channels - kVectorLanes), Vectors<1>());
  }
}

template <class Apply>
void combine_with(const Elementwise e, Apply apply) {
  const auto read = [](const float* pixel, int64_t channel_step, int64_t channel) {
    return channel_step ? load(pixel + channel) : splat(*pixel);
  };
  const float* c = e.c ? e.c : e.b.data;
  if (e.channels >= kVectorLanes && e.a.channel_step && e.b.channel_step) {
    for (int64_t pixel = 0; pixel < e.pixels; ++pixel) {
      const float* first = e.a.data + pixel * e.a.pixel_step;
      const int64_t second = pixel * e.b.pixel_step, last = e.channels - kVectorLanes;
      float* out = e.out + pixel * e.channels;
      const auto at = [&](int64_t j) {
        store(out + j, apply(load(first + j), load(e.b.data + second + j), load(c + second + j)));
      };
      for (int64_t channel = 0; channel < last; channel += kVectorLanes) at(channel);
      at(last);
    }
    return;
  }
  for (int64_t pixel = 0; pixel < e.pixels; ++pixel) {
    for (int64_t next = 0; next < e.channels; next += kVectorLanes) {
      const int64_t channel = e.channels < kVectorLanes ? 0 : smaller(next, e.channels - kVectorLanes);
      const Vector result = apply(read(e.a.data + pixel * e.a.pixel_step, e.a.channel_step, channel),
                                  read(e.b.data + pixel * e.b.pixel_step, e.b.channel_step, channel),
                                  read(c + pixel * e.b.pixel_step, e.b.channel_step, channel));
      store(e.out + pixel * e.channels + channel, result, e.channels);
    }
  }
}

using Four = float __attribute__((vector_size(16), aligned(4), may_alias));

TORCHSCRIBE_INLINE void transpose_four(const float* const (&rows)[4], int64_t column, float* to, int64_t to_step) {
  const auto row = [&](int i) -> Four { return *reinterpret_cast<const Four*>(rows[i] + column); };
  const Four low01 = __builtin_shufflevector(row(0), row(1), 0, 4, 1, 5);
  const Four low23 = __builtin_shufflevector(row(2), row(3), 0, 4, 1, 5);
  const Four high01 = __builtin_shufflevector(row(0), row(1), 2, 6, 3, 7);
  const Four high23 = __builtin_shufflevector(row(2), row(3), 2, 6, 3, 7);
  *reinterpret_cast<Four*>(to) = __builtin_shufflevector(low01, low23, 0, 1, 4, 5);
  *reinterpret_cast<Four*>(to + to_step) = __builtin_shufflevector(low01, low23, 2, 3, 6, 7);
  *reinterpret_cast<Four*>(to + 2 * to_step) = __builtin_shufflevector(high01, high23, 0, 1, 4, 5);
  *reinterpret_cast<Four*>(to + 3 * to_step) = __builtin_shufflevector(high01, high23, 2, 3, 6, 7);
}

// to[column * to_step + row] = from[row * from_step + column]
void transpose(const float* from, int64_t from_step, float* to, int64_t to_step, int64_t rows, int64_t columns) {
  constexpr int64_t kBlock = 16;
  int64_t column = 0;
  if (rows >= 4 && columns >= 4) {
    for (; column < columns; column += kBlock) {
      for (int64_t next = 0; next < rows; next += 4) {
        const int64_t row = smaller(next, rows - 4);
        const float* first = from + row * from_step;
        const float* const four[4] = {first, first + from_step, first + 2 * from_step, first + 3 * from_step};
        for (int64_t j = column; j < smaller(column + kBlock, columns); j += 4) {
          const int64_t at = smaller(j, columns - 4);
          transpose_four(four, at, to + at * to_step + row, to_step);
        }
      }
    }
  } else if (rows > 1 && rows < 4 && to_step == rows) {
    // Each store of four runs over into the next column, which is written later.
    const float* last = from + (rows - 1) * from_step;
    const float* const four[4] = {from, from + from_step, last, last};
    for (; column + 4 < columns; column += 4) transpose_four(four, column, to + column * to_step, to_step);
  }
  for (; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) to[column * to_step + row] = from[row * from_step + column];
  }
}

}  // namespace

void pool_maximum(const PoolWindow& w) {
  for_each_group(w.channels, [&]<int Count>(int64_t channel, Vectors<Count>) {
    Vector best[Count];
    IntVector nan[Count];
    EVERY for (int v = 0; v < Count; ++v) best[v] = splat(-kInfinity), nan[v] = IntVector{};
    for (int64_t row = 0; row < w.rows; ++row) {
      for (int64_t column = 0; column < w.columns; ++column) {
        const float* pixel = w.corner + row * w.row_step + column * w.column_step + channel;
        EVERY for (int v = 0; v < Count; ++v) {
          const Vector value = load(pixel + v * kVectorLanes);
          best[v] = value > best[v] ? value : best[v];
          nan[v] |= value != value;
        }
      }
    }
    EVERY for (int v = 0; v < Count; ++v) {
      store(w.out + channel + v * kVectorLanes, nan[v] ? splat(__builtin_nanf("")) : best[v], w.channels);
    }
  });
}

void pool_average(const PoolWindow& w, float divisor) {
  for_each_group(w.channels, [&]<int Count>(int64_t channel, Vectors<Count>) {
    Vector total[Count] = {};
    for (int64_t row = 0; row < w.rows; ++row) {
      Vector line[Count] = {};  // summed by itself, which keeps the rounding of a large window small
      for (int64_t column = 0; column < w.columns; ++column) {
        const float* pixel = w.corner + row * w.row_step + column * w.column_step + channel;
        EVERY for (int v = 0; v < Count; ++v) line[v] += load(pixel + v * kVectorLanes);
      }
      EVERY for (int v = 0; v < Count; ++v) total[v] += line[v];
    }
    EVERY for (int v = 0; v < Count; ++v) store(w.out + channel + v * kVectorLanes, total[v] / divisor, w.channels);
  });
}

void combine(const Elementwise& e) {
  switch (e.combination) {
    case Combination::Add: return combine_with(e, [](Vector a, Vector b, Vector) { return a + b; });
    case Combination::Subtract: return combine_with(e, [](Vector a, Vector b, Vector) { return a - b; });
    case Combination::Multiply: return combine_with(e, [](Vector a, Vector b, Vector) { return a * b; });
    case Combination::Divide: return combine_with(e, [](Vector a, Vector b, Vector) { return a / b; });
    case Combination::Affine: return combine_with(e, [](Vector a, Vector b, Vector c) { return a * b + c; });
    case Combination::Leaky: return combine_with(e, [](Vector a, Vector b, Vector) { return a > 0 ? a : a * b; });
  }
}

void copy_pixels(Pixels<const float> from, Pixels<float> to, int64_t pixels, int64_t channels) {
  if (channels == 1 || (from.channel_step == 1 && to.channel_step == 1)) {
    if (from.pixel_step == channels && to.pixel_step == channels) {
      __builtin_memcpy(to.data, from.data, pixels * channels * sizeof(float));
      return;
    }
    if (channels >= kVectorLanes) {
      for (int64_t pixel = 0; pixel < pixels; ++pixel) {
        for (int64_t next = 0; next < channels; next += kVectorLanes) {
          const int64_t channel = smaller(next, channels - kVectorLanes);
          store(to.data + pixel * to.pixel_step + channel, load(from.data + pixel * from.pixel_step + channel));
        }
      }
      return;
    }
  } else if (from.pixel_step == 1 && to.channel_step == 1) {
    return transpose(from.data, from.channel_step, to.data, to.pixel_step, channels, pixels);
  } else if (from.channel_step == 1 && to.pixel_step == 1) {
    return transpose(from.data, from.pixel_step, to.data, to.channel_step, pixels, channels);
  }
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      to.data[pixel * to.pixel_step + channel * to.channel_step] =
          from.data[pixel * from.pixel_step + channel * from.channel_step];
    }
  }
}

void arrange_filter(const float* panel, const float* scales, int64_t channels, int64_t taps, float* out) {
  const int64_t width = kPanelWidth;
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t channel = 0; channel < channels; ++channel, out += width) {
      const float* from = panel + (channel * taps + tap) * width;
      for (int64_t j = 0; j < width; j += kVectorLanes) store(out + j, load(from + j) * load(scales + j));
    }
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
