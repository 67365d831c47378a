// What the rows of pointwise operators are written with. ir/pointwise.h says what a row holds.
#pragma once

#include <c10/core/DefaultDtype.h>

#include "dense/product.h"
#include "ir/pointwise.h"
#include "kernels/operator_call.h"
#include "ops/derivatives.h"

namespace torchscribe::ops {

using Rows = std::span<const PointwiseRow>;
Rows arithmetic_rows();
Rows function_rows();
Rows selection_rows();

using namespace kernels;
using enum PointwiseRow::Gives;
using dense::Activation;
using Raises = Effects::Raises;
using c10::ScalarType;
using Call = OperatorCall;
inline constexpr ScalarType kBool = ScalarType::Bool;

inline ScalarType to_floating(ScalarType dtype) {
  return c10::isFloatingType(dtype) ? dtype : c10::get_default_dtype_as_scalartype();
}

inline ScalarType only_floating(ScalarType dtype) {
  fuse_only_if(c10::isFloatingType(dtype));
  return dtype;
}

inline ScalarType not_bool(ScalarType dtype) {
  fuse_only_if(dtype != kBool);
  return dtype;
}

inline bool is_text(const Call& call, size_t i, std::string_view text) {
  const Value* constant = call.constant(i);
  return constant && constant->is_str() && constant->as_str() == text;
}

inline Expr plus(Expr x, double constant) { return x + x.literal(constant); }
inline Expr times(Expr x, double constant) { return x * x.literal(constant); }
inline Expr inverse(Expr x) { return x.literal(1) / x; }
inline Expr is_negative(Expr x) { return x < x.literal(0); }
inline Expr is_positive(Expr x) { return x.literal(0) < x; }
inline Expr is_nonzero(Expr x) { return x != x.literal(0); }

inline Expr larger(Expr a, Expr b) {
  if (a.element() == Element::Bool) return a | b;
  return a.apply(is_float(a.element()) ? Op::Maximum : Op::Max, b);
}

inline Expr smaller(Expr a, Expr b) {
  if (a.element() == Element::Bool) return a & b;
  return a.apply(is_float(a.element()) ? Op::Minimum : Op::Min, b);
}

#ifdef __aarch64__  // where eager's instruction takes -0.0 for less than 0.0
inline Expr at_least(Expr x, Expr bound) { return larger(bound, x); }
inline Expr at_most(Expr x, Expr bound) { return smaller(bound, x); }
#else
inline Expr at_least(Expr x, Expr bound) { return bound.apply(Op::Max, x); }
inline Expr at_most(Expr x, Expr bound) { return bound.apply(Op::Min, x); }
#endif
inline Expr zero_to_six(Expr x) { return at_most(at_least(x, x.literal(0)), x.literal(6)); }

}  // namespace torchscribe::ops
