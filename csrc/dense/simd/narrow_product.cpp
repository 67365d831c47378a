// The register tile for narrow weights. A `Dot` says how an instruction set multiplies one format.
#include "dense/simd/narrow_dots.h"
#if defined(__AVX2__)
#include "dense/simd/narrow_dots_x86.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "dense/simd/narrow_dots_neon.h"
#endif

#define UNROLLED _Pragma("GCC unroll 16")

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr int kVectorsInPanel = kNarrowColumns / kVectorLanes;
// A tile's sums fill three quarters of the registers.
constexpr int kTilePanels = kVectorLanes == 16 ? 4 : 1;
// One row is bound by memory. That delivers several long streams faster than one, and short ones slower.
constexpr int kStreams = kVectorLanes == 4 ? 2 : 4;
constexpr int64_t kMinStreamBytes = 24 << 10;
constexpr int64_t kReadAhead = 1536;
constexpr int64_t kMinValuesToFinish = 2048;

template <typename Dot>
constexpr BlockLayout kLayout = kBlockLayouts[int(Dot::kPrecision)];

struct Prefetch {
  const uint8_t* address;
  int64_t step;  // for each word
};

// Returns the unit of the row's results, which is not finite unless the row is.
template <typename Dot>
float round_row(const float* row, int64_t depth, typename Dot::Run* runs, int64_t stride) {
  float tail[kNarrowDepth] = {};
  const int64_t whole = depth / kNarrowDepth * kNarrowDepth;
  if (whole < depth) __builtin_memcpy(tail, row + whole, (depth - whole) * sizeof(float));
  const auto for_each_run = [&](auto visit) __attribute__((always_inline)) {
    typename Dot::Run* run = runs;
    for (int64_t k = 0; k < whole; k += Dot::kRun, run += stride) visit(row + k, *run);
    for (int k = 0; k < kNarrowDepth && whole < depth; k += Dot::kRun, run += stride) visit(tail + k, *run);
  };
  uint32_t largest = 0;
  for_each_run([&](const float* values, auto& run) {
    const uint32_t bound = Dot::measure(values, run);
    largest = bound > largest ? bound : largest;
  });
  const float unit = Dot::unit_for(__builtin_bit_cast(float, largest)), per_unit = 1 / unit;
  if (unit < kInfinity) for_each_run([=](const float* values, auto& run) { Dot::round(values, per_unit, run); });
  return unit;
}

// `a` has the runs of the tile's rows, in the order of their use. `units` has one for each row of the product.
template <typename Dot, int Rows, int Panels>
void tile(const Product& p, const typename Dot::Run* a, const float* units, int64_t row, int64_t column,
          Prefetch ahead) {
  constexpr int kVectors = Panels * kVectorsInPanel, kRuns = kNarrowDepth / Dot::kRun;
  constexpr int kWords = kLayout<Dot>.words / kRuns;
  constexpr int64_t kBytes = kLayout<Dot>.bytes, kScales = kLayout<Dot>.scale_bytes;
  const int64_t blocks = (p.depth + kNarrowDepth - 1) / kNarrowDepth, panel_bytes = blocks * kBytes;
  const uint8_t* b = p.narrow + column / kNarrowColumns * panel_bytes;
  const auto panel = [&](int v) { return b + v / kVectorsInPanel * panel_bytes; };

  Vector results[Rows][kVectors];
  typename Dot::Total totals[Rows][kVectors];
  UNROLLED for (int i = 0; i < Rows * kVectors; ++i) results[i / kVectors][i % kVectors] = Vector{};
  for (int64_t block = 0; block < blocks; ++block, b += kBytes) {
    UNROLLED for (int run = 0; run < kRuns; ++run, a += Rows) {
      // The registers are for the sums.
      if constexpr (kScales && Rows * kVectors > 4) asm("" : "+m"(results));
      if constexpr (kRuns > 1 && Rows * kVectors > 4) asm("" : "+m"(totals));
      typename Dot::Sum sums[Rows][kVectors];
      UNROLLED for (int i = 0; i < Rows; ++i) {
        UNROLLED for (int v = 0; v < kVectors; ++v) sums[i][v] = Dot::start(a[i], results[i][v]);
      }
      _Pragma("GCC unroll 4") for (int word = 0; word < kWords; ++word) {
        const int64_t offset = kScales + (run * kWords + word) * kWordBytes;
        UNROLLED for (int n = 0; n < Panels; ++n) {
          __builtin_prefetch(ahead.address + n * panel_bytes, 0, Rows * Panels == 1 ? 3 : 2);
        }
        ahead.address += ahead.step;
        UNROLLED for (int part = 0; part < Dot::kParts; ++part) {
          Words weights[kVectors];
          UNROLLED for (int v = 0; v < kVectors; ++v) {
            weights[v] = Dot::part_of(load_words(panel(v) + offset + v % kVectorsInPanel * sizeof(Words)), part);
          }
          UNROLLED for (int i = 0; i < Rows; ++i) {
            const Words x = Words{} + a[i].words[word * Dot::kParts + part];
            UNROLLED for (int v = 0; v < kVectors; ++v) sums[i][v] = Dot::add(sums[i][v], weights[v], x);
          }
          // Or the compiler keeps the word for its next part, in a register that a sum needs.
          if constexpr (Rows > 2) asm volatile("" : "+r"(b));
        }
      }
      Vector scales[kVectors] = {};
      UNROLLED for (int v = 0; v < kVectors; ++v) {
        if (kScales && run == kRuns - 1) scales[v] = load_scales(panel(v) + v % kVectorsInPanel * sizeof(Words) / 2);
      }
      UNROLLED for (int i = 0; i < Rows; ++i) {
        UNROLLED for (int v = 0; v < kVectors; ++v) {
          typename Dot::Total total = Dot::end(sums[i][v], a[i]);
          if (run > 0) total += totals[i][v];
          if (run < kRuns - 1) {
            totals[i][v] = total;
          } else {
            results[i][v] = Dot::finish(total, scales[v], results[i][v]);
          }
        }
      }
    }
  }

  const Epilogue& epilogue = p.epilogue;
  const int64_t columns = p.columns - column;
  const auto write = [&](int i, int64_t j, Vector x, int64_t count) __attribute__((always_inline)) {
    x *= units[row + i];
    if (epilogue.bias) x += load(epilogue.bias + column + j);
    if (epilogue.addend) x += load(epilogue.addend + (row + i) * epilogue.addend_stride + column + j, count);
    store(p.c + (row + i) * p.c_stride + column + j, x, count);
  };
  Vector spilled[Rows * kVectors];
  UNROLLED for (int i = 0; i < Rows * kVectors; ++i) spilled[i] = results[i / kVectors][i % kVectors];
  if (columns >= kVectors * kVectorLanes) {
    for (int i = 0; i < Rows; ++i) {
      UNROLLED for (int v = 0; v < kVectors; ++v) write(i, v * kVectorLanes, spilled[i * kVectors + v], kVectorLanes);
    }
    return;
  }
  for (int i = 0; i < Rows * kVectors; ++i) {
    const int64_t j = i % kVectors * kVectorLanes;
    if (j < columns) write(i / kVectors, j, spilled[i], columns - j);
  }
}

template <typename Dot>
using Tile = void (*)(const Product&, const typename Dot::Run*, const float*, int64_t, int64_t, Prefetch);

template <typename Dot, int Panels>
Tile<Dot> find_tile(int64_t rows) {
  static constexpr Tile<Dot> kTiles[kTileRows] = {tile<Dot, 1, Panels>, tile<Dot, 2, Panels>, tile<Dot, 3, Panels>,
                                                  tile<Dot, 4, Panels>, tile<Dot, 5, Panels>, tile<Dot, 6, Panels>};
  return kTiles[rows - 1];
}

void finish(const Product& p, int64_t column, int64_t columns) {
  Epilogue rest = p.epilogue;
  if (rest.factor) rest.factor += column;
  TORCHSCRIBE_BASE_ISA::activate(p.c + column, p.rows, columns, p.c_stride, rest);
}

template <typename Dot>
bool multiply_with(const Product& p, void* scratch, bool is_rounded) {
  using Run = typename Dot::Run;
  static_assert(sizeof(Run) * kNarrowDepth / Dot::kRun + sizeof(float) <= kScratchForBlock);
  Run* const a = static_cast<Run*>(scratch);
  const int64_t blocks = (p.depth + kNarrowDepth - 1) / kNarrowDepth;
  const int64_t runs = blocks * kNarrowDepth / Dot::kRun;
  float* const units = reinterpret_cast<float*>(a + p.rows * runs);
  const int64_t tiles = (p.rows + kTileRows - 1) / kTileRows, height = p.rows / tiles, taller = p.rows % tiles;
  for (int64_t index = 0, row = 0; index < tiles && !is_rounded; ++index) {
    const int64_t rows = height + (index < taller);
    Run* to = a + row * runs;
    for (const int64_t end = row + rows; row < end; ++row, ++to) {
      units[row] = round_row<Dot>(p.a + row * p.a_stride, p.depth, to, rows);
      if (!(units[row] < kInfinity)) return false;
    }
  }

  constexpr int64_t kBytes = kLayout<Dot>.bytes, kWords = kLayout<Dot>.words;
  const int64_t panel_bytes = blocks * kBytes, ahead_step = (kBytes / kWords + tiles - 1) / tiles;
  const int64_t widest = p.rows > 1 ? kTilePanels : panel_bytes >= kMinStreamBytes ? kStreams : 1;
  for (int64_t column = 0, finished = 0; column < p.columns;) {
    const int64_t panels = p.columns - column > (widest - 1) * kNarrowColumns ? widest : 1;
    const auto find = [&](int64_t rows) -> Tile<Dot> {
      return panels == 1   ? find_tile<Dot, 1>(rows)
             : p.rows == 1 ? tile<Dot, 1, kStreams>
                           : find_tile<Dot, kTilePanels>(rows);
    };
    const Tile<Dot> tall = taller ? find(height + 1) : nullptr, low = find(height);
    const int64_t distance = p.rows * panels == 1 ? kReadAhead : panels * panel_bytes;
    Prefetch ahead{p.narrow + column / kNarrowColumns * panel_bytes + distance, ahead_step};
    for (int64_t index = 0, row = 0; index < tiles; row += height + (index < taller), ++index) {
      (index < taller ? tall : low)(p, a + row * runs, units, row, column, ahead);
      ahead.address += ahead_step * kWords * blocks;
    }
    column = smaller(column + panels * kNarrowColumns, p.columns);
    if (column == p.columns || (column - finished) * p.rows >= kMinValuesToFinish) {
      finish(p, finished, column - finished);
      finished = column;
    }
  }
  return true;
}

}  // namespace

bool multiply_narrow(const Product& p, void* scratch, bool is_rounded) {
  switch (p.precision) {
    case Precision::Bfloat16: return multiply_with<Bfloat16Dot>(p, scratch, is_rounded);
#if defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD)
    case Precision::Int8: return multiply_with<Int8Dot>(p, scratch, is_rounded);
    case Precision::Int4: return multiply_with<Int4Dot>(p, scratch, is_rounded);
#endif
    default: return false;
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
