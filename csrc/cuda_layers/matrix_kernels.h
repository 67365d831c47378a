// CUDA kernels that read a layer's weights in place, narrow or not: products with a few rows, and rows of a table.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "values/narrow_weight.h"

namespace torchscribe::cuda_layers {

inline constexpr int64_t kMaxVectorRows = 4;
inline constexpr size_t kMaxMatrices = 6;

struct Matrix {
  const at::Tensor& weights;  // [columns, depth], or the bytes of a narrow weight
  const at::Tensor& bias;     // may be undefined
  const at::Tensor& result;   // contiguous
};

// One launch multiplies the rows of a contiguous `x` with each matrix. `precision` is Float32 for weights of x's dtype.
// Like the next, it returns false if it has launched nothing.
bool multiply_vectors(const at::Tensor& x, Precision precision, std::span<const Matrix> matrices);

// `positions` are contiguous int64.
bool look_up(const NarrowWeight& table, const at::Tensor& positions, const at::Tensor& result);

}  // namespace torchscribe::cuda_layers
