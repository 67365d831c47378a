#include "dense/product.h"
#include "dense/simd/math.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

void activate(float* values, int64_t rows, int64_t columns, int64_t stride, const Epilogue& epilogue) {
  const auto apply = [=, factor = epilogue.factor, factor_stride = epilogue.factor_stride](auto function) {
    for (int64_t i = 0; i < rows; ++i) {
      float* row = values + i * stride;
      int64_t j = 0;
      if (!factor) {
        // Two at a time, since one is a long chain of dependent operations.
        for (; j + 2 * kVectorLanes <= columns; j += 2 * kVectorLanes) {
          const Vector first = function(load(row + j)), second = function(load(row + j + kVectorLanes));
          store(row + j, first);
          store(row + j + kVectorLanes, second);
        }
      }
      for (; j < columns; j += kVectorLanes) {
        Vector x = function(load(row + j, columns - j));
        if (factor) x *= load(factor + i * factor_stride + j, columns - j);
        store(row + j, x, columns - j);
      }
    }
  };
  const Vector low = splat(epilogue.low), high = splat(epilogue.high);
  switch (epilogue.activation) {
    case Activation::None: return epilogue.factor ? apply([](Vector x) { return x; }) : void();
    case Activation::Clamp: return apply([=](Vector x) { return clamp(x, low, high); });
    case Activation::Gelu: return apply([](Vector x) __attribute__((always_inline)) { return gelu_f32(x); });
    case Activation::GeluTanh: return apply([](Vector x) __attribute__((always_inline)) { return gelu_tanh_f32(x); });
    case Activation::Silu: return apply([](Vector x) __attribute__((always_inline)) { return silu(x); });
    case Activation::Sigmoid: return apply([](Vector x) __attribute__((always_inline)) { return sigmoid_f32(x); });
    case Activation::Tanh: return apply([](Vector x) __attribute__((always_inline)) { return tanh_f32(x); });
    case Activation::Hardswish: return apply([](Vector x) { return hardswish(x); });
    case Activation::Hardsigmoid: return apply([](Vector x) { return hardsigmoid(x); });
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
