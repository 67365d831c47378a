// What the rules of reductions and of norms share: reading their dimensions, and means and spreads.
#pragma once

#include "kernels/operator_call.h"

namespace torchscribe::kernels {

// Stands for an argument that this overload does not have.
inline constexpr size_t kAbsent = 0;

inline c10::ScalarType floating_dtype(const OperatorCall& call, size_t i) {
  fuse_only_if(c10::isFloatingType(call.dtype(i)));
  return call.dtype(i);
}

inline bool flag(const OperatorCall& call, size_t i) {
  fuse_only_if(call.constant(i) && call.value(i).is_bool());
  return call.value(i).as_bool();
}

// The dimensions of the first argument that argument `i` names. None and an empty list name all.
inline Axes axes(const OperatorCall& call, size_t i, size_t keepdim) {
  const int64_t rank = call.rank(0);
  fuse_only_if(rank > 0 && rank < 64 && (i == kAbsent || call.constant(i)));
  Axes result{.kept = keepdim != kAbsent && flag(call, keepdim)};
  if (i != kAbsent && !call.is_none(i)) {
    const std::optional<c10::DimVector> dims = integers_of(call.value(i));
    fuse_only_if(dims.has_value());
    for (int64_t dim : *dims) {
      dim = wrap_dim(dim, rank);
      fuse_only_if(!result.has(dim));
      result.dims |= uint64_t{1} << dim;
    }
  }
  if (result.dims == 0) result.dims = (uint64_t{1} << rank) - 1;
  return result;
}

inline Expr mean_of(Expr x) { return x.reduce(Op::Add) / x.extent(); }
inline Expr rsqrt(Expr x) { return x.literal(1) / x.apply(Op::Sqrt); }

// As a new argument.
inline size_t means(OperatorCall& call, size_t i, c10::ScalarType dtype, uint64_t dims) {
  return call.keep(call.reduced(mean_of(call.operand(i, dtype)), dtype, {dims, true}));
}

// An argument less its mean, as a new argument. The mean is rounded, so these do not quite add up to zero.
inline size_t deviations(OperatorCall& call, size_t i, size_t mean, c10::ScalarType dtype) {
  const Expr x = call.operand(i, dtype);
  return call.keep(call.result(x - call.operand(mean, dtype), dtype));
}

// Takes out what the rounding of the mean put in, so that equal values have no spread, as in eager.
inline Expr sum_of_squares(Expr deviation) {
  const Expr drift = deviation.reduce(Op::Add);
  const Expr squares = (deviation * deviation).reduce(Op::Add), sum = squares - drift * (drift / deviation.extent());
  const Expr is_zero_or_infinite = squares == squares + squares;
  return is_zero_or_infinite.select(squares, sum.literal(0).apply(Op::Max, sum));
}

inline size_t inverse_spread(OperatorCall& call, size_t deviation, size_t epsilon, Axes over) {
  const c10::ScalarType dtype = call.dtype(deviation);
  const Expr x = call.operand(deviation, dtype);
  return call.keep(call.reduced(rsqrt(sum_of_squares(x) / x.extent() + call.setting(epsilon, dtype)), dtype, over));
}

}  // namespace torchscribe::kernels
