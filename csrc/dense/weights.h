// Memory for packed weights, and the threaded product over them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>

#include "dense/product.h"

namespace torchscribe::dense {

// Long-lived floats, aligned to a cache line and not initialised. They lie in huge pages where the system grants them.
std::shared_ptr<float> allocate_weights(int64_t count);

// The bytes of a [columns, depth] matrix at that precision, on the CPU. Undefined unless all its values are and stay
// finite.
at::Tensor narrow_matrix(const at::Tensor& matrix, Precision precision);

// The right-hand side of a product with its bias. Copies share the memory.
class PackedMatrix {
 public:
  // B(k, j) = source[k * depth_stride + j * column_stride]. The bias is null, or contiguous.
  PackedMatrix(const float* source, int64_t depth, int64_t columns, int64_t depth_stride, int64_t column_stride,
               const float* bias = nullptr);

  // It reads the bytes where they are.
  PackedMatrix(at::Tensor bytes, Precision precision, int64_t depth, int64_t columns, const float* bias);

  // A product with this matrix's depth, columns, panels and bias. With taps, divide its depth by their number.
  Product product() const;

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

 private:
  int64_t depth_;
  int64_t columns_;
  std::shared_ptr<float> panels_;
  const float* bias_ = nullptr;
  Precision precision_ = Precision::Float32;
  at::Tensor narrow_;
};

// The given rows and columns of a product. The first column starts a panel.
Product part_of(const Product& product, int64_t row, int64_t rows, int64_t column, int64_t columns);

// Where part `index` of `parts` nearly equal ones starts, as a multiple of `unit`.
int64_t boundary(int64_t size, int64_t unit, int64_t index, int64_t parts);

// What a product costs, in multiply-adds, and how many threads such a cost repays.
int64_t work_of(int64_t rows, int64_t columns, int64_t depth);
int64_t threads_for(int64_t work);

// Runs the product on the calling thread, in blocks that fit the cache.
void multiply_in_blocks(const Product& product);

// The same for several products, on ATen's threads if they are large enough. A product's addend or
// factor may be the result of an earlier one that has the same rows, columns and precision.
void multiply_in_parallel(std::span<const Product> products);

}  // namespace torchscribe::dense
