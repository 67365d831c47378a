#include "dense/narrow.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "dense/weights.h"
#include "system/integers.h"
#include "values/narrow_weight.h"

namespace torchscribe::dense {
namespace {

// The rounded rows stay in the L2 cache while the panels pass by.
constexpr int64_t kBlockValues = 128 << 10;
// With more rows, it is faster to widen bfloat16 once than in each tile.
constexpr int64_t kMaxRowsForBfloat16 = 6 * kTileRows;

NarrowMultiply* host_multiply() {
#if defined(__x86_64__)
  if (host_sums_byte_products())
    return host_isa() == Isa::Avx512 ? avx512::with_vnni::multiply_narrow : avx2::with_vnni::multiply_narrow;
#elif defined(__aarch64__)
  if (host_sums_byte_products()) return baseline::with_dot::multiply_narrow;
#endif
  return TORCHSCRIBE_HOST_ISA(multiply_narrow);
}

// This thread's, aligned to a cache line. It lasts until the next call.
void* scratch(int64_t bytes) {
  struct alignas(64) Line {
    char bytes[64];
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max<size_t>(lines.size(), divide_up(bytes, sizeof(Line))));
  return lines.data();
}

// The plain path, which rounds no activation.
void multiply_widened(const Product& product) {
  const int64_t width = std::max<int64_t>(panel_width(), kNarrowColumns);
  float* panels = static_cast<float*>(scratch(width * product.depth * sizeof(float)));
  for (int64_t column = 0; column < product.columns; column += width) {
    Product part = part_of(product, 0, product.rows, column, std::min(width, product.columns - column));
    TORCHSCRIBE_HOST_ISA(widen_panels)(part.precision, part.narrow, part.depth, part.columns, panels);
    part.b = panels, part.panel_stride = part.depth * panel_width(), part.prefetch = false;
    multiply(part);
  }
}

float read_bfloat16(const uint8_t* from) { return std::bit_cast<float>(uint32_t(from[0] | from[1] << 8) << 16); }

}  // namespace

int64_t narrow_panel_bytes(Precision precision, int64_t depth) {
  return divide_up(depth, kNarrowDepth) * layout_of(precision).bytes;
}

void widen_column(Precision precision, const uint8_t* matrix, int64_t depth, int64_t column, float* values) {
  const BlockLayout& layout = layout_of(precision);
  const int64_t lane = column % kNarrowColumns;
  const uint8_t* block = matrix + column / kNarrowColumns * narrow_panel_bytes(precision, depth);
  for (; depth > 0; depth -= kNarrowDepth, values += kNarrowDepth, block += layout.bytes) {
    uint8_t codes[2 * kNarrowDepth];
    for (int64_t word = 0; word < layout.words; ++word) {
      uint32_t bits;
      std::memcpy(&bits, block + layout.scale_bytes + word * kWordBytes + 4 * lane, 4);
      const uint32_t halves[] = {bits & 0x0f0f0f0f, bits >> 4 & 0x0f0f0f0f};
      precision == Precision::Int4 ? std::memcpy(codes + 8 * word, halves, 8) : std::memcpy(codes + 4 * word, &bits, 4);
    }
    float wide[kNarrowDepth];
    if (precision == Precision::Bfloat16) {
      for (int64_t k = 0; k < kNarrowDepth; ++k) wide[k] = read_bfloat16(codes + 2 * k);
    } else {
      const float scale = read_bfloat16(block + 2 * lane);
      for (int64_t k = 0; k < kNarrowDepth; ++k) wide[k] = (codes[k] - layout.zero_point) * scale;
    }
    std::copy_n(wide, std::min(depth, kNarrowDepth), values);
  }
}

void multiply_narrow_in_blocks(const Product* products, int64_t count) {
  static NarrowMultiply* const multiply_narrow = host_multiply();
  const Product& first = products[0];
  const bool keeps_floats = first.precision == Precision::Bfloat16;
  const int64_t most_rows = std::max<int64_t>(8 * kTileRows, kBlockValues / (keeps_floats ? 2 : 1) / first.depth);
  const int64_t blocks = divide_up(first.rows, most_rows);
  for (int64_t block = 0; block < blocks; ++block) {
    const int64_t row = boundary(first.rows, kTileRows, block, blocks);
    const int64_t rows = boundary(first.rows, kTileRows, block + 1, blocks) - row;
    const int64_t bytes = rows * divide_up(first.depth, kNarrowDepth) * kScratchForBlock;
    const bool has_tile = !keeps_floats || rows <= kMaxRowsForBfloat16;
    bool is_rounded = false;
    for (const Product& whole : std::span(products, count)) {
      const Product part = part_of(whole, row, rows, 0, whole.columns);
      is_rounded = has_tile && multiply_narrow(part, scratch(bytes), is_rounded);
      if (!is_rounded) multiply_widened(part);
    }
  }
}

}  // namespace torchscribe::dense
