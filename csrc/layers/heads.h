// Shares out the heads of an attention among the threads.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "dense/attention.h"

namespace torchscribe::layers {

// A tensor's rows by batch, head and position.
struct Heads {
  const void* data = nullptr;
  std::array<int64_t, 3> strides = {};
  bool is_bfloat16 = false;

  Heads() = default;
  explicit Heads(const at::Tensor& tensor);
};

struct AllHeads {
  int64_t batches = 0;
  int64_t heads = 0;
  int64_t group = 1;        // of heads that share their keys and values
  dense::Attention common;  // the sizes, the scale, and whether it is causal
  Heads query, key, value;
  Heads mask, result;  // float32
};

// Returns whether all results are finite.
bool attend_all(AllHeads all);

}  // namespace torchscribe::layers
