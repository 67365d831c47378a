// The rows of sums, products, quotients and powers.
#include "ops/formulas.h"

namespace torchscribe::ops {
namespace {

// Eager's half-precision kernels read some single values before they are rounded to the result's dtype.
Expr unrounded_if_single(Call& call, size_t i, ScalarType dtype) {
  return call.operand(i, dtype, call.has_dims(i) ? dtype : computed_in(dtype));
}

Expr summand(Call& call, size_t i, ScalarType dtype) {
  const bool unrounded = call.target() == Target::Cuda && !call.is_on_device(i);
  return call.operand(i, dtype, unrounded ? computed_in(dtype) : dtype);
}

Expr second_factor(Call& call, ScalarType dtype) {
  if (call.target() == Target::Cuda) return summand(call, 1, dtype);
  // The CPU does so for any tensor of one element, and sizes are not known here.
  const bool could_round =
      is_reduced(dtype) && call.has_dims(1) && call.dtype(1) != dtype && c10::elementSize(call.dtype(1)) > 1;
  fuse_only_if(!could_round);
  return unrounded_if_single(call, 1, dtype);
}

template <bool kSubtract, size_t kLeft = 0, size_t kRight = 1>
int32_t add(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  if (kSubtract) not_bool(call.promote({0})), not_bool(call.promote({1}));
  const Expr a = summand(call, kLeft, dtype);
  const Expr b = summand(call, kRight, dtype);
  const Value* constant = call.constant(2);
  if (constant && constant->is_int() && constant->as_int() == 1) {
    return call.result(dtype == kBool ? a | b : kSubtract ? a - b : a + b, dtype);
  }
  // Eager negates alpha before it checks that alpha fits a narrow dtype.
  fuse_only_if(c10::elementSize(dtype) >= 4 && !call.value(2).is_bool());
  const Expr alpha = kSubtract ? -call.setting(2, dtype) : call.setting(2, dtype);
  return call.result(c10::isFloatingType(dtype) ? b.fma(alpha, a) : a + b * alpha, dtype);
}

int32_t multiply(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  const Expr a = summand(call, 0, dtype);
  const Expr b = second_factor(call, dtype);
  return call.result(dtype == kBool ? a & b : a * b, dtype);
}

int32_t divide(Call& call) {
  const ScalarType dtype = to_floating(call.promote({0, 1}));
  const Expr a = summand(call, 0, dtype);
  const Expr b = second_factor(call, dtype);
  // On CUDA, eager multiplies by the inverse of a number.
  return call.result(call.target() == Target::Cuda && !call.is_on_device(1) ? a * inverse(b) : a / b, dtype);
}

// Reads the operands of a division that rounds. Where integers would trap, the launch fails and eager decides.
// On CUDA nothing traps, and eager's quotient by zero is unspecified too.
std::pair<Expr, Expr> dividend_and_divisor(Call& call, ScalarType dtype) {
  const Expr a = call.operand(0, not_bool(dtype));
  const Expr b = call.operand(1, dtype);
  if (c10::isFloatingType(dtype)) return {a, b};
  const Value* constant = call.constant(1);
  if (constant && constant->as_int() > 0) return {a, b};
  const double lowest = a.element() == Element::I64 ? -0x1p63 : -0x1p31;
  const Expr safe = is_nonzero(b) & ((b != b.literal(-1)) | (a != a.literal(lowest)));
  if (call.target() == Target::Cpu) safe.apply(Op::Require);
  return {a, safe.select(b, b.literal(1))};
}

// Whether a truncating division and a flooring one differ.
Expr rounded_up(Expr rest, Expr divisor) { return is_nonzero(rest) & (is_negative(rest) ^ is_negative(divisor)); }

int32_t floor_divide(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  fuse_only_if(!is_reduced(dtype));
  const auto [a, b] = dividend_and_divisor(call, dtype);
  const Expr rest = a.apply(Op::Rem, b);
  const Expr plain = a / b;
  if (!c10::isFloatingType(dtype)) return call.result(rounded_up(rest, b).select(plus(plain, -1), plain), dtype);
  // As in Python: a / b may round up to a whole number, so divide what is left once the remainder is gone.
  const Expr truncated = (a - rest) / b;
  const Expr quotient = rounded_up(rest, b).select(plus(truncated, -1), truncated);
  const Expr below = quotient.apply(Op::Floor);
  const Expr nearest = (a.literal(0.5) < quotient - below).select(plus(below, 1), below);
  const Expr with_sign = is_nonzero(quotient).select(nearest, a.literal(0).apply(Op::CopySign, plain));
  return call.result(is_nonzero(b).select(with_sign, plain), dtype);
}

int32_t divide_with_mode(Call& call) {
  if (call.is_none(2)) return divide(call);
  if (is_text(call, 2, "floor")) return floor_divide(call);
  const ScalarType dtype = call.promote({0, 1});
  fuse_only_if(is_text(call, 2, "trunc") && !is_reduced(dtype));
  // On CUDA, some releases multiply by the inverse of a number, which can change the whole part.
  fuse_only_if(call.target() == Target::Cpu || call.is_tensor(1) || !c10::isFloatingType(dtype));
  const auto [a, b] = dividend_and_divisor(call, dtype);
  return call.result(c10::isFloatingType(dtype) ? (a / b).apply(Op::Trunc) : a / b, dtype);
}

template <bool kSignOfDivisor>
int32_t remainder(Call& call) {
  const ScalarType dtype = call.promote({0, 1});
  const auto [a, b] = dividend_and_divisor(call, dtype);
  const Expr rest = a.apply(Op::Rem, b);
  return call.result(kSignOfDivisor ? rounded_up(rest, b).select(rest + b, rest) : rest, dtype);
}

int32_t add_product(Call& call) {
  const ScalarType dtype = only_floating(call.promote({0, 1, 2}));
  const Expr a = call.operand(0, dtype);
  const Expr b = call.operand(1, dtype);
  const Expr c = call.operand(2, dtype);
  return call.result((call.setting(3, computed_in(dtype)) * b).fma(c, a), dtype);
}

int32_t add_quotient(Call& call) {
  const ScalarType dtype = only_floating(call.promote({1, 2}));
  fuse_only_if(call.promote({0, 1, 2}) == dtype);
  const Expr a = call.operand(0, dtype);
  const Expr b = call.operand(1, dtype);
  const Expr c = call.operand(2, dtype);
  return call.result(a + call.setting(3, computed_in(dtype)) * b / c, dtype);
}

// From the nearer end, so that weights of 0 and 1 give that end exactly.
int32_t interpolate(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  fuse_only_if(call.dtype(1) == dtype && (!call.is_tensor(2) || call.dtype(2) == dtype));
  const Expr start = call.operand(0, dtype);
  const Expr end = call.operand(1, dtype);
  const Expr weight = call.is_tensor(2) ? call.operand(2, dtype) : call.setting(2, computed_in(dtype));
  const Expr near_start = weight.apply(Op::Abs) < weight.literal(0.5);
  return call.result(near_start.select(weight, plus(weight, -1)).fma(end - start, near_start.select(start, end)),
                     dtype);
}

int32_t power_of_tensor(Call& call) {
  not_bool(call.dtype(0));
  fuse_only_if(call.value(1).is_int() || call.value(1).is_float());
  const ScalarType dtype = call.promote({0, 1});
  const Expr x = call.operand(0, dtype);
  const double exponent = call.value(1).as_float();
  if (exponent == 0) return call.result(x.literal(1), dtype);
  if (exponent == 1) return call.result(x, dtype);
  if (exponent == 2) return call.result(x * x, dtype);
  // On the CPU, float16 alone has no short cuts.
  if (dtype != ScalarType::Half || call.target() == Target::Cuda) {
    if (exponent == 3) return call.result((x * x).narrow(dtype) * x, dtype);
    only_floating(dtype);
    if (exponent == -1) return call.result(inverse(x), dtype);
    if (exponent == -2) return call.result(inverse((x * x).narrow(dtype)), dtype);
    if (exponent == 0.5) return call.result(x.apply(Op::Sqrt), dtype);
    if (exponent == -0.5) return call.result(inverse(x.apply(Op::Sqrt)), dtype);
  }
  return call.result(x.apply(Op::Pow, call.setting(1, dtype)), dtype);
}

template <StrideRule kRule>
int32_t power(Call& call) {
  const ScalarType dtype = only_floating(call.promote({0, 1}));
  fuse_only_if(call.is_tensor(1));
  const Expr base = call.operand(0, dtype);
  return call.result(base.apply(Op::Pow, call.operand(1, dtype)), dtype, kRule);
}

const PointwiseRow kRows[] = {
    {"add", {"Tensor", "Scalar"}, Promoted, add<false>, slope::add},
    {"sub", {"Tensor", "Scalar"}, Promoted, add<true>, slope::sub},
    {"rsub", {"Tensor", "Scalar"}, Promoted, add<true, 1, 0>, slope::rsub},
    {"mul", {"Tensor", "Scalar"}, Promoted, multiply, slope::mul},
    {"multiply", {"Tensor", "Scalar"}, Promoted, multiply, slope::mul},
    {"div", {"Tensor", "Scalar"}, Quotient, divide, slope::div},
    {"true_divide", {"Tensor", "Scalar"}, Floating, divide, slope::div},
    {"div",
     {"Tensor_mode", "Scalar_mode"},
     Quotient,
     divide_with_mode,
     slope::div_with_mode,
     nullptr,
     Raises::OnValues},
    {"floor_divide", {}, Promoted, floor_divide, nullptr, nullptr, Raises::OnValues},
    {"floor_divide", {"Scalar"}, Promoted, floor_divide, nullptr, nullptr, Raises::OnValues},
    {"remainder", {"Tensor", "Scalar"}, Promoted, remainder<true>, slope::remainder, nullptr, Raises::OnValues},
    {"remainder", {"Scalar_Tensor"}, Promoted, remainder<true>, nullptr, nullptr, Raises::OnValues},
    {"fmod", {"Tensor", "Scalar"}, Promoted, remainder<false>, slope::fmod, nullptr, Raises::OnValues},
    {"addcmul", {}, SharedFloat, add_product, slope::addcmul},
    {"addcdiv", {}, SharedFloat, add_quotient, slope::addcdiv},
    {"lerp", {"Tensor", "Scalar"}, SharedFloat, interpolate, slope::lerp},
    {"pow", {"Tensor_Scalar"}, PromotedIfFloat, power_of_tensor, slope::pow},
    {"pow", {"Tensor_Tensor"}, PromotedIfFloat, power<StrideRule::Iterator>, slope::pow},
    {"pow", {"Scalar"}, PromotedIfFloat, power<StrideRule::Contiguous>, slope::pow},
};

}  // namespace

Rows arithmetic_rows() { return kRows; }

}  // namespace torchscribe::ops
