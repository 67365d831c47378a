// Products of two run-time tensors, on the register-tile kernel.
#pragma once

#include <memory>

#include "ir/graph.h"

namespace torchscribe::layers {

struct ProductCall {
  static constexpr int64_t kAnyRank = 0;

  // Operands are as locate() gives them.
  Operand left, right, bias;
  int64_t left_rank = kAnyRank, right_rank = kAnyRank;  // that the operator insists on
  bool transposed = false;                              // the right matrix is [columns, depth], as linear takes it
};

std::shared_ptr<const NativeKernel> make_product_kernel(ProductCall call);

}  // namespace torchscribe::layers
