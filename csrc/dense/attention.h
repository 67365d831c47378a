// Softmax attention for one head. All strides count floats, and each row is contiguous.
#pragma once

#include <cstdint>

#include "dense/isa.h"

namespace torchscribe::dense {

// With no more, packing the keys and values costs more than it saves.
inline constexpr int64_t kFewQueries = 8;

// A query's weights are exp(score - shift), over their sum.
struct Weighing {
  float shift;
  float sum;
};

struct Attention {
  struct Rows {
    const float* data = nullptr;
    int64_t stride = 0;
  };

  int64_t queries = 0;
  int64_t keys = 0;
  int64_t size = 0;  // of a query, a key, a value and a result
  Rows query;
  Rows key;
  Rows value;
  Rows mask;  // added to the scaled scores, if there is one
  float scale = 1;
  bool causal = false;  // query i sees the keys up to first_query + i
  int64_t first_query = 0;
  float* result = nullptr;
  int64_t result_stride = 0;
  Weighing* weighings = nullptr;  // for each query, if the caller has to join results over parts of the keys
};

// attend() needs attention_scratch() floats, aligned to a cache line. It returns whether all results are finite.
// make_additive() writes 0 for each true and minus infinity for each false. widen_rows() reads bfloat16.
TORCHSCRIBE_PER_ISA(int64_t attention_scratch(int64_t queries, int64_t keys, int64_t size);
                    bool attend(const Attention& head, float* scratch);
                    void widen_rows(const uint16_t* rows, int64_t count, int64_t size, int64_t stride, float* floats);
                    void make_additive(const uint8_t* allowed, int64_t count, float* mask);)

}  // namespace torchscribe::dense
