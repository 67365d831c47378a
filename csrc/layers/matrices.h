// Products of float32 matrices that lie in memory with any strides, on the register-tile kernel and ATen's threads.
#pragma once

#include <c10/util/DimVector.h>

namespace torchscribe::layers {

// c = a b + addend. The rows of c and of the addend are contiguous.
struct Matrices {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_stride, a_step;  // between rows, and along one
  const float* b;
  int64_t depth_stride, column_stride;
  const float* addend = nullptr;  // may be c
  int64_t addend_stride = 0;
  float* c = nullptr;
  int64_t c_stride = 0;

  // One column of results lies in memory as its transpose does, and a row fills the vectors.
  Matrices transposed() const { return {columns, rows, depth, b, column_stride, depth_stride, a, a_step, a_stride}; }
};

// The leading dimensions of both operands, broadcast together. The results lie one after another.
struct Batch {
  c10::DimVector sizes, a_strides, b_strides;
};

void multiply_all(const Matrices& first, const Batch& batch = {});

}  // namespace torchscribe::layers
