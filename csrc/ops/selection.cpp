// The rows of operators that compare, choose, convert or fill.
#include <limits>

#include "ops/formulas.h"

namespace torchscribe::ops {
namespace {

// Bounds

constexpr size_t kNoBound = 0;

template <size_t kLow, size_t kHigh>
int32_t clamp(Call& call) {
  not_bool(call.dtype(0));
  const ScalarType dtype = call.promote({0, kLow, kHigh});
  const bool low = kLow != kNoBound && !call.is_none(kLow);
  const bool high = kHigh != kNoBound && !call.is_none(kHigh);
  fuse_only_if(low || high);
  Expr x = call.operand(0, dtype);
  if (low) x = at_least(x, call.setting(kLow, dtype, /*may_be_nan=*/false));
  if (high) x = at_most(x, call.setting(kHigh, dtype, /*may_be_nan=*/false));
  return call.result(x, dtype);
}

int32_t clamp_between_tensors(Call& call) {
  const ScalarType dtype = not_bool(call.promote({0, 1, 2}));
  fuse_only_if(call.is_tensor(0) && (call.is_tensor(1) || call.is_tensor(2)));
  Expr x = call.operand(0, dtype);
  if (!call.is_none(1)) x = larger(x, call.operand(1, dtype));
  if (!call.is_none(2)) x = smaller(x, call.operand(2, dtype));
  return call.result(x, dtype);
}

int32_t hardtanh(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = at_least(call.operand(0, dtype), call.setting(1, dtype, /*may_be_nan=*/false));
  return call.result(at_most(x, call.setting(2, dtype, /*may_be_nan=*/false)), dtype, StrideRule::Preserve);
}

std::optional<EpilogueForm> clamp_epilogue(const Node& node) {
  const auto bound = [&](size_t i, float absent) {
    const Value& given = node.inputs[i].constant();
    if (node.inputs[i].is_constant() && given.is_none()) return absent;
    const float number = given.is_int() || given.is_float() ? static_cast<float>(given.as_float()) : NAN;
    return std::isfinite(number) ? number : NAN;
  };
  const float low = bound(1, -INFINITY), high = bound(2, INFINITY);
  if (!(low <= high) || (std::isinf(low) && std::isinf(high))) return std::nullopt;
  return EpilogueForm{Activation::Clamp, low, high, node.op->row->name == "hardtanh"};
}

Expr larger_number(Expr a, Expr b) {
  return is_float(a.element()) ? (b == b).select(a.apply(Op::Max, b), a) : larger(a, b);
}
Expr smaller_number(Expr a, Expr b) {
  return is_float(a.element()) ? (b == b).select(a.apply(Op::Min, b), a) : smaller(a, b);
}

template <Expr (*kFormula)(Expr, Expr)>
int32_t promotes(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  const Expr a = call.operand(0, dtype);
  return call.result(kFormula(a, call.operand(1, dtype)), dtype);
}

// Comparisons and logic

template <Op kOp, bool kSwapped = false>
int32_t compare(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  const ScalarType read_as = dtype == kBool ? ScalarType::Int : dtype;
  const Expr a = call.operand(0, dtype, read_as);
  const Expr b = call.operand(1, dtype, read_as);
  return call.result(kSwapped ? b.compare(kOp, a) : a.compare(kOp, b), kBool);
}

template <Op kOp>
int32_t bitwise(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  fuse_only_if(!c10::isFloatingType(dtype));
  const Expr a = call.operand(0, dtype);
  return call.result(a.apply(kOp, call.operand(1, dtype)), dtype);
}

int32_t bitwise_not(Call& call) {
  const ScalarType dtype = call.dtype(0);
  fuse_only_if(!c10::isFloatingType(dtype));
  return call.result(~call.operand(0, dtype), dtype);
}

template <Op kOp>
int32_t logical(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  const Expr a = call.operand(0, dtype).cast(kBool);
  return call.result(a.apply(kOp, call.operand(1, dtype).cast(kBool)), kBool);
}

int32_t logical_not(Call& call) { return call.result(~call.operand(0, call.dtype(0)).cast(kBool), kBool); }

int32_t is_nan(Call& call) {
  const Expr x = call.operand(0, not_bool(call.dtype(0)));
  return call.result(x != x, kBool);
}

double largest_finite(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Half: return static_cast<float>(std::numeric_limits<c10::Half>::max());
    case ScalarType::BFloat16: return static_cast<float>(std::numeric_limits<c10::BFloat16>::max());
    case ScalarType::Float: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

// Eager makes these two of other operators, which decide the strides.
template <bool kInfinite>
int32_t compare_with_infinity(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr size = call.operand(call.keep(call.result(call.operand(0, dtype).apply(Op::Abs), dtype)), dtype);
  call.add_number();
  const Expr is_infinite = size.literal(largest_finite(dtype)) < size;
  return call.result(kInfinite ? is_infinite : ~is_infinite, kBool);
}

int32_t is_finite(Call& call) {
  const size_t bounded = call.keep(compare_with_infinity<false>(call));
  const Expr x = call.operand(0, call.dtype(0));
  const Expr ordered = call.operand(call.keep(call.result(x == x, kBool)), kBool);
  return call.result(ordered & call.operand(bounded, kBool), kBool);
}

int32_t nan_to_num(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr highest = x.literal(largest_finite(dtype)), lowest = x.literal(-largest_finite(dtype));
  const auto given = [&](size_t i, Expr otherwise) { return call.is_none(i) ? otherwise : call.setting(i, dtype); };
  Expr y = (x != x).select(given(1, x.literal(0)), x);
  y = (highest < x).select(given(2, highest), y);
  y = (x < lowest).select(given(3, lowest), y);
  return call.result(y, dtype, StrideRule::Preserve);
}

int32_t where(Call& call) {
  fuse_only_if(call.dtype(0) == kBool);
  const ScalarType dtype = call.promote({1, 2});
  const Expr condition = call.operand(0, kBool);
  const Expr a = call.operand(1, dtype);
  return call.result(condition.select(a, call.operand(2, dtype)), dtype);
}

int32_t masked_fill(Call& call) {
  fuse_only_if(call.dtype(1) == kBool);
  const ScalarType dtype = call.dtype(0);
  const Expr x = call.operand(0, dtype);
  const Expr mask = call.operand(1, kBool);
  return call.result(mask.select(call.setting(2, dtype), x), dtype, StrideRule::Contiguous);
}

// Casts

int32_t cast_to(Call& call, ScalarType dtype) {
  if (call.dtype(0) == dtype) return call.alias(0);
  fuse_only_if(is_supported(dtype));
  return call.result(call.operand(0, call.dtype(0)).cast(dtype), dtype, StrideRule::Preserve);
}

int32_t to_dtype(Call& call) {
  fuse_only_if(call.value(1).is(Kind::Dtype));
  return cast_to(call, call.value(1).as_dtype());
}

int32_t type_as(Call& call) { return cast_to(call, call.dtype(1)); }

// role_of() has checked the memory format.
int32_t clone(Call& call) {
  const StrideRule rule = call.is_none(1) ? StrideRule::Preserve : StrideRule::Contiguous;
  return call.result(call.operand(0, call.dtype(0)), call.dtype(0), rule);
}

// Fills. role_of() has checked the options after the dtype.

ScalarType filled_dtype(Call& call, size_t i) {
  fuse_only_if(call.is_none(i) || (call.value(i).is(Kind::Dtype) && is_supported(call.value(i).as_dtype())));
  return call.is_none(i) ? call.dtype(0) : call.value(i).as_dtype();
}

template <int kValue>
int32_t constant_like(Call& call) {
  const ScalarType dtype = filled_dtype(call, 1);
  return call.result(call.operand(0, call.dtype(0)).cast(dtype).literal(kValue), dtype, StrideRule::Preserve);
}

int32_t full_like(Call& call) {
  const ScalarType dtype = filled_dtype(call, 2);
  call.operand(0, call.dtype(0));
  return call.result(call.setting(1, dtype), dtype, StrideRule::Preserve);
}

const PointwiseRow kRows[] = {
    {"clamp", {}, PromotedIfFloat, clamp<1, 2>, slope::clamp, clamp_epilogue},
    {"clip", {}, PromotedIfFloat, clamp<1, 2>, slope::clamp},
    {"clamp_min", {}, PromotedIfFloat, clamp<1, kNoBound>, slope::clamp_min},
    {"clamp_max", {}, PromotedIfFloat, clamp<kNoBound, 1>, slope::clamp_max},
    {"clamp", {"Tensor"}, PromotedIfFloat, clamp_between_tensors},
    {"clip", {"Tensor"}, PromotedIfFloat, clamp_between_tensors},
    {"hardtanh", {}, SharedFloat, hardtanh, slope::hardtanh, clamp_epilogue},
    {"maximum", {}, Promoted, promotes<larger>, slope::maximum},
    {"minimum", {}, Promoted, promotes<smaller>, slope::minimum},
    {"max", {"other"}, Promoted, promotes<larger>, slope::maximum},
    {"min", {"other"}, Promoted, promotes<smaller>, slope::minimum},
    {"fmax", {}, Promoted, promotes<larger_number>, slope::fmax},
    {"fmin", {}, Promoted, promotes<smaller_number>, slope::fmin},

    {"eq", {"Tensor", "Scalar"}, Bool, compare<Op::Equal>},
    {"ne", {"Tensor", "Scalar"}, Bool, compare<Op::NotEqual>},
    {"lt", {"Tensor", "Scalar"}, Bool, compare<Op::Less>},
    {"le", {"Tensor", "Scalar"}, Bool, compare<Op::LessEqual>},
    {"gt", {"Tensor", "Scalar"}, Bool, compare<Op::Less, true>},
    {"ge", {"Tensor", "Scalar"}, Bool, compare<Op::LessEqual, true>},
    {"bitwise_and", {"Tensor", "Scalar", "Scalar_Tensor"}, Promoted, bitwise<Op::And>},
    {"bitwise_or", {"Tensor", "Scalar", "Scalar_Tensor"}, Promoted, bitwise<Op::Or>},
    {"bitwise_xor", {"Tensor", "Scalar", "Scalar_Tensor"}, Promoted, bitwise<Op::Xor>},
    {"__and__", {"Tensor", "Scalar"}, Promoted, bitwise<Op::And>},
    {"__or__", {"Tensor", "Scalar"}, Promoted, bitwise<Op::Or>},
    {"__xor__", {"Tensor", "Scalar"}, Promoted, bitwise<Op::Xor>},
    {"bitwise_not", {}, Promoted, bitwise_not},
    {"logical_and", {}, Bool, logical<Op::And>},
    {"logical_or", {}, Bool, logical<Op::Or>},
    {"logical_xor", {}, Bool, logical<Op::Xor>},
    {"logical_not", {}, Bool, logical_not},
    {"isnan", {}, Bool, is_nan},
    {"isinf", {}, Bool, compare_with_infinity<true>},
    {"isfinite", {}, Bool, is_finite},
    {"nan_to_num", {}, SharedFloat, nan_to_num, slope::nan_to_num},
    {"where", {"self", "ScalarSelf", "ScalarOther"}, Promoted, where, slope::where},
    {"where", {"Scalar"}, Promoted, where},
    {"masked_fill", {"Scalar"}, OwnDtype, masked_fill, slope::masked_fill},

    {"to", {"dtype"}, AsAsked, to_dtype, slope::one, nullptr, Raises::OnMisuse, Effects::Operands::Aliased},
    {"type_as", {}, AsAsked, type_as, slope::one, nullptr, Raises::OnMisuse, Effects::Operands::Aliased},
    {"clone", {}, OwnDtype, clone, slope::one},
    {"zeros_like", {}, AsAsked, constant_like<0>},
    {"ones_like", {}, AsAsked, constant_like<1>},
    {"full_like", {}, AsAsked, full_like},

    {"clamp_min", {"Tensor"}, PromotedIfFloat},
    {"clamp_max", {"Tensor"}, PromotedIfFloat},
    {"masked_fill", {"Tensor"}, OwnDtype},
};

}  // namespace

Rows selection_rows() { return kRows; }

}  // namespace torchscribe::ops
