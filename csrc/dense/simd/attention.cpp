#include "dense/attention.h"

#include "dense/product.h"
#include "dense/simd/math.h"
#include "system/integers.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

// With fewer queries, packing the keys and values costs more than it saves.
constexpr int64_t kMinQueriesToPack = 4;
// The scores of this many queries stay in the cache between the two products.
constexpr int64_t kBlockQueries = 4 * kTileRows;

// Odd in cache lines, so that the rows fall into different sets of the cache.
int64_t score_stride(int64_t keys) { return round_up(keys, 16) | 16; }

// Replaces the first `count` scores with weights, and the rest up to `length` with zeros. Returns 1 over their sum, or
// 0 if every key is masked.
float weigh(float* scores, int64_t count, int64_t length, const float* mask, float scale) {
  constexpr float kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  Vector largest = splat(-kInfinity);
  int64_t j = 0;
  for (; j + kVectorLanes <= count; j += kVectorLanes) {
    Vector x = load(scores + j) * scale;
    if (mask) x += load(mask + j);
    store(scores + j, x);
    largest = at_least(largest, x);
  }
  if (j < count) {
    Vector x = load(scores + j) * scale;
    if (mask) x += load(mask + j, count - j);
    x = load(kIndices) < splat(count - j) ? x : splat(-kInfinity);
    store(scores + j, x);
    largest = at_least(largest, x);
  }
  float shift = reduce(largest, [](Vector a, Vector b) { return at_least(a, b); });
  if (shift == -kInfinity) shift = 0;
  Vector sums = {};
  for (j = 0; j < count; j += kVectorLanes) {
    const Vector weights = exp_of_negative_f32(load(scores + j) - shift);
    store(scores + j, weights);
    sums += weights;
  }
  for (; j < length; j += kVectorLanes) store(scores + j, Vector{});
  const float sum = sum_of(sums);
  return sum == 0 ? 0 : 1 / sum;
}

}  // namespace

int64_t attention_scratch(int64_t queries, int64_t keys, int64_t size) {
  const int64_t scores = smaller(queries, kBlockQueries) * score_stride(keys);
  if (queries < kMinQueriesToPack && size % kVectorLanes == 0) return scores;
  return scores + round_up(round_up(keys, kPanelWidth) * size, 16) + keys * round_up(size, kPanelWidth);
}

bool attend(const Attention& head, float* scratch) {
  const int64_t size = head.size;
  const auto seen_by = [&](int64_t query) {
    return head.causal ? smaller(head.keys, head.first_query + query + 1) : head.keys;
  };
  const int64_t keys = seen_by(head.queries - 1), stride = score_stride(keys);
  const bool packs_keys = head.queries >= kMinQueriesToPack, packs_values = packs_keys || size % kVectorLanes;
  float* scores = scratch;
  Product scoring{.depth = size, .a_stride = head.query.stride, .c = scores, .c_stride = stride};
  Product mixing{.columns = size,
                 .a = scores,
                 .a_stride = stride,
                 .b = head.value.data,
                 .panel_stride = kPanelWidth,
                 .b_stride = head.value.stride,
                 .c_stride = head.result_stride};
  scratch += smaller(head.queries, kBlockQueries) * stride;
  if (packs_keys) {
    TORCHSCRIBE_ISA::pack(head.key.data, size, keys, 1, head.key.stride, scratch);
    scoring.b = scratch, scoring.panel_stride = size * kPanelWidth;
    scratch += round_up(round_up(keys, kPanelWidth) * size, 16);
  }
  if (packs_values) {
    TORCHSCRIBE_ISA::pack(head.value.data, keys, size, head.value.stride, 1, scratch);
    mixing.b = scratch, mixing.panel_stride = keys * kPanelWidth, mixing.b_stride = 0;
  }

  Vector poison = {};  // becomes NaN if a result is not finite
  for (int64_t first = 0; first < head.queries; first += kBlockQueries) {
    const int64_t rows = smaller(kBlockQueries, head.queries - first), seen = seen_by(first + rows - 1);
    const float* queries = head.query.data + first * head.query.stride;
    if (packs_keys) {
      scoring.rows = rows, scoring.columns = round_up(seen, kVectorLanes), scoring.a = queries;
      TORCHSCRIBE_ISA::multiply(scoring);
    }
    float factors[kBlockQueries];
    for (int64_t i = 0; i < rows; ++i) {
      if (!packs_keys) {
        dot_rows(queries + i * head.query.stride, head.key.data, head.key.stride, seen, size, scores + i * stride);
      }
      const float* mask = head.mask.data ? head.mask.data + (first + i) * head.mask.stride : nullptr;
      factors[i] = weigh(scores + i * stride, seen_by(first + i), seen, mask, head.scale);
    }
    mixing.rows = rows, mixing.depth = seen, mixing.c = head.result + first * head.result_stride;
    TORCHSCRIBE_ISA::multiply(mixing);
    for (int64_t i = 0; i < rows; ++i) {
      float* result = mixing.c + i * head.result_stride;
      Vector row_poison = {};
      for (int64_t k = 0; k < size; k += kVectorLanes) {
        const Vector x = load(result + k, size - k) * factors[i];
        store(result + k, x, size - k);
        row_poison += x * 0;
      }
      poison += row_poison;
    }
  }
  return sum_of(poison) == 0;
}

void make_additive(const uint8_t* allowed, int64_t count, float* mask) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) mask[i] = allowed[i] ? 0.0f : -kInfinity;
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
