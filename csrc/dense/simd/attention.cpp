#include "dense/attention.h"

#include "dense/product.h"
#include "dense/simd/math.h"
#include "system/integers.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {
namespace {

constexpr int64_t kMinQueriesToPack = kFewQueries + 1;
// The scores of this many queries stay in the cache between the two products.
constexpr int64_t kBlockQueries = 4 * kTileRows;

// Odd in cache lines, so that the rows fall into different sets of the cache.
int64_t score_stride(int64_t keys) { return round_up(keys, 16) | 16; }

// Replaces the first `count` scores with weights, and the rest up to `length` with zeros. The sum is 0 if every key is
// masked.
Weighing weigh(float* scores, int64_t count, int64_t length, const float* mask, float scale) {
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
  return {shift, sum_of(sums)};
}

// Lane i is the sum of the lanes of x[i].
template <int Count = kVectorLanes, int... Lanes>
TORCHSCRIBE_INLINE Vector sums_of(const Vector* x) {
  if constexpr (Count == 1) {
    return x[0];
  } else if constexpr (sizeof...(Lanes) < kVectorLanes) {
    return sums_of<Count, Lanes..., sizeof...(Lanes)>(x);
  } else {
    constexpr int kBit = Count / 2;
    const Vector a = sums_of<kBit>(x), b = sums_of<kBit>(x + kBit);
    return shuffle<(Lanes & kBit ? Lanes + kVectorLanes : Lanes)...>(a, b) +
           shuffle<(Lanes & kBit ? (Lanes ^ kBit) + kVectorLanes : Lanes ^ kBit)...>(a, b);
  }
}

// Reads each key once, where it lies, and meanwhile fetches its value. The size is a whole number of vectors.
void score_in_place(const Attention& head, int64_t keys, float* scores, int64_t stride) {
  const int64_t size = head.size, key_stride = head.key.stride;
  int64_t first = 0;
  for (; first + kVectorLanes <= keys; first += kVectorLanes) {
    const float* rows = head.key.data + first * key_stride;
    for (int64_t i = 0; i < head.queries; ++i) {
      for (int64_t j = i; j < kVectorLanes; j += head.queries) {
        for (int64_t k = 0; k < size; k += 16) {
          __builtin_prefetch(rows + (2 * kVectorLanes + j) * key_stride + k);
          __builtin_prefetch(head.value.data + (first + j) * head.value.stride + k, 0, 2);
        }
      }
      Vector sums[kVectorLanes] = {};
      for (int64_t k = 0; k < size; k += kVectorLanes) {
        const Vector x = load(head.query.data + i * head.query.stride + k);
        _Pragma("GCC unroll 16") for (int j = 0; j < kVectorLanes; ++j) sums[j] += x * load(rows + j * key_stride + k);
      }
      store(scores + i * stride + first, sums_of(sums));
    }
  }
  for (int64_t i = 0; i < head.queries; ++i) {
    dot_rows(head.query.data + i * head.query.stride, head.key.data + first * key_stride, key_stride, keys - first,
             size, scores + i * stride + first);
  }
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
  const bool packs = head.queries >= kMinQueriesToPack || size % kVectorLanes;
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
  if (packs) {
    TORCHSCRIBE_ISA::pack(head.key.data, size, keys, 1, head.key.stride, scratch);
    scoring.b = scratch, scoring.panel_stride = size * kPanelWidth;
    scratch += round_up(round_up(keys, kPanelWidth) * size, 16);
    TORCHSCRIBE_ISA::pack(head.value.data, keys, size, head.value.stride, 1, scratch);
    mixing.b = scratch, mixing.panel_stride = keys * kPanelWidth, mixing.b_stride = 0;
  }

  Vector poison = {};  // becomes NaN if a result is not finite
  for (int64_t first = 0; first < head.queries; first += kBlockQueries) {
    const int64_t rows = smaller(kBlockQueries, head.queries - first), seen = seen_by(first + rows - 1);
    if (packs) {
      scoring.rows = rows, scoring.columns = round_up(seen, kVectorLanes);
      scoring.a = head.query.data + first * head.query.stride;
      TORCHSCRIBE_ISA::multiply(scoring);
    } else {
      score_in_place(head, seen, scores, stride);
    }
    float factors[kBlockQueries];
    for (int64_t i = 0; i < rows; ++i) {
      const float* mask = head.mask.data ? head.mask.data + (first + i) * head.mask.stride : nullptr;
      const Weighing weighing = weigh(scores + i * stride, seen_by(first + i), seen, mask, head.scale);
      factors[i] = weighing.sum == 0 ? 0 : 1 / weighing.sum;
      if (head.weighings) head.weighings[first + i] = weighing;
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

void widen_rows(const uint16_t* rows, int64_t count, int64_t size, int64_t stride, float* floats) {
  for (int64_t row = 0; row < count; ++row, rows += stride, floats += size) {
#pragma omp simd
    for (int64_t k = 0; k < size; ++k) floats[k] = __builtin_bit_cast(float, uint32_t(rows[k]) << 16);
  }
}

void make_additive(const uint8_t* allowed, int64_t count, float* mask) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) mask[i] = allowed[i] ? 0.0f : -kInfinity;
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
