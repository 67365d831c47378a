// Rounds weights to a narrow precision, and widens them again. Each lane of a vector works on one column.
// This file is built with no fused multiply-add, so that the same weights give the same bytes on every CPU.
#include "dense/simd/narrow_words.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

using Block = Vector[kNarrowDepth];

Vector to_bfloat16(Vector x) { return Vector((Words(x) + 0x7fff + (Words(x) >> 16 & 1)) & 0xffff0000); }

TORCHSCRIBE_INLINE Vector code_of(Vector x, Vector factor, float zero_point) {
  return to_floats(nearest_integer(clamp(x * factor, splat(-zero_point), splat(zero_point - 1))));
}

Vector inverse(Vector scale) { return magnitude(scale) >= __FLT_MIN__ ? 1 / scale : Vector{}; }

// The weight of the largest magnitude goes to the negative codes, which have one more.
Vector extreme_of(const Block& x) {
  Vector extreme = {};
  for (const Vector& one : x) extreme = magnitude(one) > magnitude(extreme) ? one : extreme;
  return extreme;
}

// With so few codes, it pays to clip the extreme or to spare some range. Each try is refitted by least squares.
Vector search_scale(const Block& weights, float zero_point) {
  const Vector extreme = extreme_of(weights), to_unit = inverse(extreme);
  Block x;
  for (int k = 0; k < kNarrowDepth; ++k) x[k] = weights[k] * to_unit;
  Vector best = {}, best_fit = {};
  constexpr float kOffsets[] = {0, -0.3f, 0.3f, -0.6f, 0.6f, -0.9f, 0.9f};
  for (const float offset : kOffsets) {
    Vector products = {}, squares = splat(__FLT_MIN__);
    for (const Vector& one : x) {
      const Vector code = code_of(one, splat(-zero_point - offset), zero_point);
      products += code * one, squares += code * code;
    }
    const Vector scale = products / squares, fit = scale * products;
    best = fit > best_fit ? scale : best;
    best_fit = at_least(best_fit, fit);
  }
  return to_bfloat16(best * extreme);
}

// Rounded away from zero, so that the extreme is not clipped.
Vector plain_scale(const Block& x, float zero_point) {
  return Vector((Words(extreme_of(x) / -zero_point) + 0xffff) & 0xffff0000);
}

// Returns NaN in the lanes whose weights are not all finite afterwards.
Vector write_block(Precision precision, const Block& x, uint8_t* block, int64_t lane) {
  const BlockLayout& layout = kBlockLayouts[int(precision)];
  Words words[kNarrowDepth / 2] = {};
  Vector poison = {};
  for (const Vector& one : x) poison += one * 0;
  if (precision == Precision::Bfloat16) {
    for (int k = 0; k < kNarrowDepth; ++k) {
      words[k / 2] |= Words(to_bfloat16(x[k])) >> (k % 2 ? 0 : 16);
      poison += to_bfloat16(x[k]) * 0;
    }
  } else {
    const bool halves = precision == Precision::Int4;
    const float zero_point = layout.zero_point;
    const Vector scale = halves ? search_scale(x, zero_point) : plain_scale(x, zero_point), factor = inverse(scale);
    poison += scale * zero_point * 0;
    *reinterpret_cast<UnalignedHalves*>(block + 2 * lane) = __builtin_convertvector(Words(scale) >> 16, Halves);
    for (int k = 0; k < kNarrowDepth; ++k) {
      const Words code = Words(nearest_integer(code_of(x[k], factor, zero_point) + zero_point));
      words[halves ? k / 8 : k / 4] |= code << (8 * (k % 4) + (halves ? k & 4 : 0));
    }
  }
  for (int word = 0; word < layout.words; ++word) {
    *reinterpret_cast<UnalignedWords*>(block + layout.scale_bytes + word * kWordBytes + 4 * lane) = words[word];
  }
  return poison;
}

template <Precision P>
void widen_lanes(const uint8_t* block, int64_t lane, int64_t depth, float* to) {
  constexpr BlockLayout kLayout = kBlockLayouts[int(P)];
  constexpr int kInWord = kNarrowDepth / kLayout.words;
  const int64_t stride = kPanelWidth;
  for (; depth > 0; block += kLayout.bytes) {
    const Vector scale = kLayout.scale_bytes ? load_scales(block + 2 * lane) : Vector{};
    for (int word = 0; word < kLayout.words; ++word) {
      const Words bits = load_words(block + kLayout.scale_bytes + word * kWordBytes + 4 * lane);
      _Pragma("GCC unroll 8") for (int k = 0; k < kInWord; ++k, to += stride) {
        if (--depth < 0) return;
        if constexpr (P == Precision::Bfloat16) {
          store(to, Vector(k ? bits & 0xffff0000 : bits << 16));
        } else {
          const Words code = bits >> (8 * (k % 4) + (k & 4)) & (2 * kLayout.zero_point - 1);
          store(to, to_floats(IntVector(code) - kLayout.zero_point) * scale);
        }
      }
    }
  }
}

}  // namespace

bool narrow_panel(Precision precision, const float* source, int64_t depth, int64_t columns, int64_t depth_stride,
                  int64_t column_stride, uint8_t* panel) {
  Vector poison = {};
  for (int64_t first = 0; first < depth; first += kNarrowDepth, panel += kBlockLayouts[int(precision)].bytes) {
    for (int64_t lane = 0; lane < kNarrowColumns; lane += kVectorLanes) {
      Block x = {};
      for (int64_t j = 0; j < smaller(kVectorLanes, columns - lane); ++j) {
        const float* from = source + (lane + j) * column_stride + first * depth_stride;
        for (int64_t k = 0; k < smaller(kNarrowDepth, depth - first); ++k) x[k][j] = from[k * depth_stride];
      }
      poison += write_block(precision, x, panel, lane);
    }
  }
  return sum_of(poison) == 0;
}

void widen_panels(Precision precision, const uint8_t* panels, int64_t depth, int64_t columns, float* packed) {
  const auto widen = precision == Precision::Bfloat16 ? widen_lanes<Precision::Bfloat16>
                     : precision == Precision::Int8   ? widen_lanes<Precision::Int8>
                                                      : widen_lanes<Precision::Int4>;
  for (int64_t column = 0; column < columns; column += kVectorLanes) {
    widen(panels + column / kNarrowColumns * narrow_panel_bytes(precision, depth), column % kNarrowColumns, depth,
          packed + column / kPanelWidth * kPanelWidth * depth + column % kPanelWidth);
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
