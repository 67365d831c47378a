// The product for shallow depths, where starting and finishing a tile cost as much as its multiply-adds. One function
// goes down a whole panel, and all its tiles are full: the last overlaps the one before it.
#include "dense/image.h"
#include "dense/simd/math.h"
#include "dense/simd/vector.h"

#define EVERY _Pragma("GCC unroll 8")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr int kWidth = kPanelVectors * kVectorLanes;
constexpr int kCacheLine = 64;

// Fewer floats than a vector holds, in pieces of constant size.
TORCHSCRIBE_INLINE void copy_few(float* to, const float* from, int64_t count) {
  EVERY for (int piece = kVectorLanes / 2; piece > 0; piece /= 2) {
    if (!(count & piece)) continue;
    __builtin_memcpy(to, from, piece * sizeof(float));
    to += piece, from += piece;
  }
}

// Finishes a tile whose last vector is not whole.
[[gnu::noinline]] void store_ragged(const Product& p, const Vector* sums, int vectors, int64_t row, int64_t column) {
  const Epilogue& epilogue = p.epilogue;
  for (int64_t i = row; i < row + kTileRows; ++i) {
    for (int64_t j = column; j < column + vectors * kVectorLanes; j += kVectorLanes) {
      Vector value = *sums++;
      if (epilogue.addend) value += load(epilogue.addend + i * epilogue.addend_stride + j, p.columns - j);
      if (epilogue.activation == Activation::Clamp) value = clamp(value, splat(epilogue.low), splat(epilogue.high));
      if (epilogue.activation == Activation::Hardswish) value = hardswish(value);
      if (j + kVectorLanes <= p.columns) {
        store(p.c + i * p.c_stride + j, value);
        continue;
      }
      float lanes[kVectorLanes];
      store(lanes, value);
      copy_few(p.c + i * p.c_stride + j, lanes, p.columns - j);
    }
  }
}

template <int Vectors, bool Windows>
[[gnu::noinline]] void multiply_panel(const Product& p, int64_t column) {
  static constexpr float kZeros[kWidth] = {};
  const float* const panel = p.b + column / kWidth * p.panel_stride;
  const float* const bias = p.epilogue.bias ? p.epilogue.bias + column : kZeros;
  const int64_t depth = p.depth, rows = p.rows, c_stride = p.c_stride;
  const bool ragged = p.columns - column < Vectors * kVectorLanes;
  // The next panel is fetched a part with each tile.
  uintptr_t ahead = reinterpret_cast<uintptr_t>(panel + p.panel_stride);
  const uintptr_t ahead_end = ahead + (p.prefetch ? p.panel_stride * sizeof(float) : 0);
  const uintptr_t ahead_step = static_cast<uint32_t>(ahead_end - ahead) / static_cast<uint32_t>(rows / kTileRows);

  for (int64_t next = 0; next < rows; next += kTileRows) {
    const int64_t row = smaller(next, rows - kTileRows);
    for (const uintptr_t end = smaller(ahead + ahead_step, ahead_end); ahead < end; ahead += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
    }
    Vector sums[kTileRows][Vectors];
    EVERY for (int v = 0; v < Vectors; ++v) {
      EVERY for (int i = 0; i < kTileRows; ++i) sums[i][v] = load(bias + v * kVectorLanes);
    }
    const float* a[kTileRows];
    EVERY for (int i = 0; i < kTileRows; ++i) a[i] = p.a + (Windows ? p.row_offsets[row + i] : (row + i) * p.a_stride);
    const float* b = panel;
    int64_t tap = 0;
    do {
      int64_t k = Windows ? p.tap_offsets[tap] : 0;
      const int64_t end = k + depth;
      do {
        Vector weights[Vectors];
        EVERY for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kVectorLanes);
        EVERY for (int i = 0; i < kTileRows; ++i) {
          const Vector x = splat(a[i][k]);
          EVERY for (int v = 0; v < Vectors; ++v) sums[i][v] += x * weights[v];
        }
        b += kWidth;
      } while (++k != end);
    } while (Windows && ++tap != p.taps);

    if (ragged) [[unlikely]] {
      Vector spilled[kTileRows * Vectors];
      EVERY for (int i = 0; i < kTileRows; ++i) {
        EVERY for (int v = 0; v < Vectors; ++v) spilled[i * Vectors + v] = sums[i][v];
      }
      store_ragged(p, spilled, Vectors, row, column);
      continue;
    }
    if (p.epilogue.addend) {
      const float* addend = p.epilogue.addend + row * p.epilogue.addend_stride + column;
      EVERY for (int i = 0; i < kTileRows; ++i, addend += p.epilogue.addend_stride) {
        EVERY for (int v = 0; v < Vectors; ++v) sums[i][v] += load(addend + v * kVectorLanes);
      }
    }
    const auto store_all = [&](auto activation) __attribute__((always_inline)) {
      float* c = p.c + row * c_stride + column;
      EVERY for (int i = 0; i < kTileRows; ++i, c += c_stride) {
        EVERY for (int v = 0; v < Vectors; ++v) store(c + v * kVectorLanes, activation(sums[i][v]));
      }
    };
    if (p.epilogue.activation == Activation::Clamp) {
      store_all([low = splat(p.epilogue.low), high = splat(p.epilogue.high)](Vector x) { return clamp(x, low, high); });
    } else if (p.epilogue.activation == Activation::Hardswish) {
      store_all([](Vector x) { return hardswish(x); });
    } else {
      store_all([](Vector x) { return x; });
    }
  }
}

template <int Vectors = kPanelVectors>
void multiply_columns(const Product& p, int64_t column) {
  if constexpr (Vectors > 1) {
    if (p.columns - column <= (Vectors - 1) * kVectorLanes) return multiply_columns<Vectors - 1>(p, column);
  }
  p.row_offsets ? multiply_panel<Vectors, true>(p, column) : multiply_panel<Vectors, false>(p, column);
}

}  // namespace

void multiply_shallow(const Product& p) {
  const Activation kind = p.epilogue.activation;
  const bool activated = kind == Activation::None || kind == Activation::Clamp || kind == Activation::Hardswish;
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    multiply_columns(p, column);
    if (activated) continue;
    TORCHSCRIBE_ISA::activate(p.c + column, p.rows, smaller(kWidth, p.columns - column), p.c_stride, p.epilogue);
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
