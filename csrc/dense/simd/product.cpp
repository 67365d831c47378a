#include "dense/product.h"

#include "dense/simd/vector.h"

#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_SUM UNROLLED for (int i = 0; i < Rows; ++i) UNROLLED for (int v = 0; v < Vectors; ++v)

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr int kWidth = kPanelVectors * kVectorLanes;
// The error of a running sum grows with the root of its length, so a deep one is made of runs of about this many terms.
constexpr int64_t kRunTerms = 128;

struct Prefetch {
  uintptr_t address = 0;
  uintptr_t step = 0;  // in bytes, for each row of B
};

// The tile whose corner is (row, column). Only its last vector may reach past the product's last column.
template <int Rows, int Vectors, bool kSteps = false>
void tile(const Product& p, int64_t row, int64_t column, Prefetch ahead) {
  const Epilogue& epilogue = p.epilogue;
  const int64_t b_stride = p.b_stride ? p.b_stride : kWidth;
  const int64_t panel_stride = p.panel_stride;
  const int64_t a_step = kSteps ? p.a_step : 1;
  const int64_t depth = p.depth;
  const float* b = p.b + column / kWidth * panel_stride;

  Vector sums[Rows][Vectors];
  EACH_SUM sums[i][v] = Vector{};
  Vector of_runs[Rows][Vectors];
  bool has_runs = false;
  int64_t terms = 0;
  for (int64_t tap = 0; tap < p.taps; ++tap) {
    // Or the compiler prepares all three ways to find the rows before this loop, which mostly runs once.
    asm volatile("" : "+r"(row));
    const float* a[Rows];
    if (p.a_pointers) {
      UNROLLED for (int i = 0; i < Rows; ++i) a[i] = p.a_pointers[(row + i) * p.taps + tap];
    } else {
      const float* base = p.a + (p.tap_offsets ? p.tap_offsets[tap] : 0);
      UNROLLED for (int i = 0; i < Rows; ++i) {
        a[i] = base + (p.row_offsets ? p.row_offsets[row + i] : (row + i) * p.a_stride);
      }
    }
    for (int64_t k = 0; k < depth;) {
      if (terms >= kRunTerms) {
        if (has_runs) EACH_SUM sums[i][v] += of_runs[i][v];
        EACH_SUM of_runs[i][v] = sums[i][v], sums[i][v] = Vector{};
        asm("" : "+m"(of_runs));  // the registers are for the sums
        has_runs = true, terms = 0;
      }
      const int64_t end = smaller(depth, k + kRunTerms);
      terms += end - k;
      _Pragma("GCC unroll 2") for (; k < end; ++k, b += b_stride) {
        if constexpr (Rows > 2) {
          __builtin_prefetch(reinterpret_cast<const void*>(ahead.address), 0, 2);
          if constexpr (kWidth > 16) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead.address + ahead.step / 2), 0, 2);
          }
          ahead.address += ahead.step;
        }
        Vector weights[Vectors];
        UNROLLED for (int v = 0; v < Vectors; ++v) {
          weights[v] = load(b + v / kPanelVectors * panel_stride + v % kPanelVectors * kVectorLanes);
        }
        UNROLLED for (int i = 0; i < Rows; ++i) {
          const Vector x = splat(a[i][k * a_step]);
          UNROLLED for (int v = 0; v < Vectors; ++v) sums[i][v] += x * weights[v];
        }
      }
    }
  }
  if (has_runs) EACH_SUM sums[i][v] += of_runs[i][v];

  if (epilogue.bias) {
    UNROLLED for (int v = 0; v < Vectors; ++v) {
      const Vector bias = load(epilogue.bias + column + v * kVectorLanes);
      UNROLLED for (int i = 0; i < Rows; ++i) sums[i][v] += bias;
    }
  }
  const int64_t columns = p.columns - column;
  const int64_t c_stride = p.c_stride;
  const int64_t addend_stride = epilogue.addend_stride;
  float* c = p.c + row * c_stride + column;
  const float* addend = epilogue.addend ? epilogue.addend + row * addend_stride + column : nullptr;
  const bool clamps = epilogue.activation == Activation::Clamp;
  if (columns < Vectors * kVectorLanes) [[unlikely]] {
    Vector spilled[Rows * Vectors];
    UNROLLED for (int i = 0; i < Rows * Vectors; ++i) spilled[i] = sums[i / Vectors][i % Vectors];
    _Pragma("GCC unroll 1") for (int i = 0; i < Rows * Vectors; ++i) {
      const int64_t j = i % Vectors * kVectorLanes;
      Vector x = spilled[i];
      if (addend) x += load(addend + i / Vectors * addend_stride + j, columns - j);
      if (clamps) x = clamp(x, splat(epilogue.low), splat(epilogue.high));
      store(c + i / Vectors * c_stride + j, x, columns - j);
    }
    return;
  }
  if (addend) EACH_SUM sums[i][v] += load(addend + i * addend_stride + v * kVectorLanes);
  if (clamps) {
    const Vector low = splat(epilogue.low), high = splat(epilogue.high);
    EACH_SUM sums[i][v] = clamp(sums[i][v], low, high);
  }
  EACH_SUM store(c + i * c_stride + v * kVectorLanes, sums[i][v]);
}

using Tile = void (*)(const Product&, int64_t, int64_t, Prefetch);

template <bool kSteps, int Vectors = kPanelVectors>
Tile find_tile(int64_t rows, int64_t vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return find_tile<kSteps, Vectors - 1>(rows, vectors);
  }
  static constexpr Tile kTiles[kTileRows] = {tile<1, Vectors, kSteps>, tile<2, Vectors, kSteps>,
                                             tile<3, Vectors, kSteps>, tile<4, Vectors, kSteps>,
                                             tile<5, Vectors, kSteps>, tile<6, Vectors, kSteps>};
  return kTiles[rows - 1];
}

// What the tiles leave undone of the epilogue, while their results are still in the cache.
void finish(const Product& p, int64_t column, int64_t columns) {
  const bool activated = p.epilogue.activation == Activation::None || p.epilogue.activation == Activation::Clamp;
  if (activated && !p.epilogue.factor) return;
  Epilogue rest = p.epilogue;
  if (rest.factor) rest.factor += column;
  TORCHSCRIBE_ISA::activate(p.c + column, p.rows, columns, p.c_stride, rest);
}

// With one or two rows, a single panel has too few sums to hide the latency of a multiply-add, and memory delivers
// several streams faster than one. Returns the number of columns done.
int64_t multiply_few_rows(const Product& p) {
  static constexpr Tile kOneRow[] = {tile<1, 2 * kPanelVectors>, tile<1, 3 * kPanelVectors>,
                                     tile<1, 4 * kPanelVectors>};
  int64_t column = 0;
  for (int64_t left = p.columns / kWidth; left >= 2;) {
    const int64_t panels = p.rows == 2 ? 2 : left == 5 ? 3 : smaller(left, 4);
    (p.rows == 2 ? tile<2, 2 * kPanelVectors> : kOneRow[panels - 2])(p, 0, column, {});
    column += panels * kWidth, left -= panels;
  }
  finish(p, 0, column);
  return column;
}

void transpose4(const float* from, int64_t from_stride, float* to) {
  using Four = float __attribute__((vector_size(16), aligned(4), may_alias));
  const auto row = [&](int i) -> Four { return *reinterpret_cast<const Four*>(from + i * from_stride); };
  const Four low01 = shuffle<0, 4, 1, 5>(row(0), row(1)), high01 = shuffle<2, 6, 3, 7>(row(0), row(1));
  const Four low23 = shuffle<0, 4, 1, 5>(row(2), row(3)), high23 = shuffle<2, 6, 3, 7>(row(2), row(3));
  *reinterpret_cast<Four*>(to) = shuffle<0, 1, 4, 5>(low01, low23);
  *reinterpret_cast<Four*>(to + kWidth) = shuffle<2, 3, 6, 7>(low01, low23);
  *reinterpret_cast<Four*>(to + 2 * kWidth) = shuffle<0, 1, 4, 5>(high01, high23);
  *reinterpret_cast<Four*>(to + 3 * kWidth) = shuffle<2, 3, 6, 7>(high01, high23);
}

template <int Count>
TORCHSCRIBE_INLINE void dots(const float* x, const float* rows, int64_t stride, int64_t depth, float* results) {
  Vector sums[Count] = {};
  int64_t k = 0;
  for (; k + kVectorLanes <= depth; k += kVectorLanes) {
    UNROLLED for (int i = 0; i < Count; ++i) sums[i] += load(x + k) * load(rows + i * stride + k);
  }
  UNROLLED for (int i = 0; i < Count; ++i) {
    float sum = sum_of(sums[i]);
    for (int64_t rest = k; rest < depth; ++rest) sum += x[rest] * rows[i * stride + rest];
    results[i] = sum;
  }
}

}  // namespace

const int kLanes = kVectorLanes;
const int kPanelWidth = kWidth;

void multiply(const Product& p) {
  if (p.rows <= 0) return;
  int64_t column = p.rows <= 2 && p.a_step == 1 ? multiply_few_rows(p) : 0;
  // Tiles of nearly equal height, since a last one of a row or two would take half as long as a full one.
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows;
  const int64_t height = p.rows / tiles, taller = p.rows % tiles;
  const uintptr_t step = p.prefetch ? (kWidth * sizeof(float) + tiles - 1) / tiles : 0;
  for (; column < p.columns; column += kWidth) {
    const int64_t columns = smaller(kWidth, p.columns - column);
    const int64_t vectors = (columns + kVectorLanes - 1) / kVectorLanes;
    const auto find = p.a_step == 1 ? find_tile<false> : find_tile<true>;
    const Tile tall = taller ? find(height + 1, vectors) : nullptr, low = find(height, vectors);
    Prefetch ahead{reinterpret_cast<uintptr_t>(p.b) + (column / kWidth + p.prefetch) * p.panel_stride * sizeof(float),
                   step};
    for (int64_t index = 0, row = 0; index < tiles; row += height + (index < taller), ++index) {
      (index < taller ? tall : low)(p, row, column, ahead);
      ahead.address += step * p.taps * p.depth;
    }
    finish(p, column, columns);
  }
}

void dot_rows(const float* x, const float* rows, int64_t stride, int64_t count, int64_t depth, float* results) {
  int64_t row = 0;
  for (; row + 4 <= count; row += 4) dots<4>(x, rows + row * stride, stride, depth, results + row);
  for (; row < count; ++row) dots<1>(x, rows + row * stride, stride, depth, results + row);
}

void pack(const float* source, int64_t depth, int64_t columns, int64_t depth_stride, int64_t column_stride,
          float* panels) {
  for (int64_t column = 0; column < columns; column += kWidth, panels += depth * kWidth) {
    const float* from = source + column * column_stride;
    const int64_t width = smaller(kWidth, columns - column);
    if (column_stride == 1) {
      for (int64_t k = 0; k < depth; ++k) {
        for (int j = 0; j < kWidth; j += kVectorLanes) {
          store(panels + k * kWidth + j, load(from + k * depth_stride + j, width - j));
        }
      }
      continue;
    }
    for (int64_t k = 0; k < depth; k += 4) {
      const int64_t end = smaller(k + 4, depth);
      int64_t j = 0;
      if (depth_stride == 1 && end == k + 4) {
        for (; j + 4 <= width; j += 4) transpose4(from + j * column_stride + k, column_stride, panels + k * kWidth + j);
      }
      for (; j < kWidth; ++j) {
        for (int64_t i = k; i < end; ++i) {
          panels[i * kWidth + j] = j < width ? from[i * depth_stride + j * column_stride] : 0.0f;
        }
      }
    }
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
