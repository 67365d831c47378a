// The operators that fuse, each with the kernel IR that does what its eager kernel does.
#include <c10/core/DefaultDtype.h>

#include <limits>
#include <numbers>
#include <string>
#include <unordered_map>

#include "kernels/operator_call.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;
using Call = OperatorCall;
constexpr ScalarType kBool = ScalarType::Bool;

// Dtypes

ScalarType to_floating(ScalarType dtype) {
  return c10::isFloatingType(dtype) ? dtype : c10::get_default_dtype_as_scalartype();
}

ScalarType only_floating(ScalarType dtype) {
  fuse_only_if(c10::isFloatingType(dtype));
  return dtype;
}

ScalarType not_bool(ScalarType dtype) {
  fuse_only_if(dtype != kBool);
  return dtype;
}

bool is_text(const Call& call, size_t i, std::string_view text) {
  const Value* constant = call.constant(i);
  return constant && constant->is_str() && constant->as_str() == text;
}

// Pieces of formulas

Expr plus(Expr x, double constant) { return x + x.literal(constant); }
Expr times(Expr x, double constant) { return x * x.literal(constant); }
Expr inverse(Expr x) { return x.literal(1) / x; }
Expr is_negative(Expr x) { return x < x.literal(0); }
Expr is_positive(Expr x) { return x.literal(0) < x; }
Expr is_nonzero(Expr x) { return x != x.literal(0); }
Expr at_least(Expr x, Expr bound) { return bound.apply(Op::Max, x); }
Expr at_most(Expr x, Expr bound) { return bound.apply(Op::Min, x); }
Expr zero_to_six(Expr x) { return at_most(at_least(x, x.literal(0)), x.literal(6)); }

Expr larger(Expr a, Expr b) {
  if (a.element() == Element::Bool) return a | b;
  return a.apply(is_float(a.element()) ? Op::Maximum : Op::Max, b);
}

Expr smaller(Expr a, Expr b) {
  if (a.element() == Element::Bool) return a & b;
  return a.apply(is_float(a.element()) ? Op::Minimum : Op::Min, b);
}

// Arithmetic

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

// Functions of one tensor. Each wrapper stands for one way of choosing the result's dtype.

template <Op kOp>
Expr just(Expr x) {
  return x.apply(kOp);
}

template <Op kOp>
Expr to_whole(Expr x) {
  return is_float(x.element()) ? x.apply(kOp) : x;
}

Expr magnitude(Expr x) { return is_float(x.element()) ? x.apply(Op::Abs) : is_negative(x).select(-x, x); }
Expr sign(Expr x) { return is_positive(x).select(x.literal(1), is_negative(x).select(x.literal(-1), x.literal(0))); }
Expr square(Expr x) { return x * x; }
Expr relu(Expr x) { return at_least(x, x.literal(0)); }
Expr rsqrt(Expr x) { return inverse(x.apply(Op::Sqrt)); }
Expr sigmoid(Expr x) { return inverse(plus((-x).apply(Op::Exp), 1)); }
Expr silu(Expr x) { return x / plus((-x).apply(Op::Exp), 1); }
Expr mish(Expr x) { return x * x.apply(Op::Exp).apply(Op::Log1p).apply(Op::Tanh); }
Expr hardsigmoid(Expr x) { return zero_to_six(plus(x, 3)) / x.literal(6); }
Expr hardswish(Expr x) { return x * zero_to_six(plus(x, 3)) / x.literal(6); }

template <Expr (*kFormula)(Expr)>
int32_t keeps_dtype(Call& call) {
  const ScalarType dtype = not_bool(call.dtype(0));
  return call.result(kFormula(call.operand(0, dtype)), dtype);
}

template <Expr (*kFormula)(Expr)>
int32_t gives_floats(Call& call) {
  const ScalarType dtype = to_floating(call.dtype(0));
  return call.result(kFormula(call.operand(0, dtype)), dtype);
}

template <Expr (*kFormula)(Expr), StrideRule kRule = StrideRule::Iterator>
int32_t takes_floats(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  return call.result(kFormula(call.operand(0, dtype)), dtype, kRule);
}

// Activations with settings

int32_t gelu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr half = times(x, 0.5);
  if (is_text(call, 1, "none")) {
    return call.result(half * plus(times(x, 1 / std::numbers::sqrt2).apply(Op::Erf), 1), dtype);
  }
  fuse_only_if(is_text(call, 1, "tanh"));
  const Expr inner = times(x + times(x * x * x, 0.044715), std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  return call.result(half * plus(inner.apply(Op::Tanh), 1), dtype);
}

int32_t log_sigmoid(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr result = at_most(x, x.literal(0)) - (-x.apply(Op::Abs)).apply(Op::Exp).apply(Op::Log1p);
  return call.result(result, dtype, call.target() == Target::Cpu ? StrideRule::Contiguous : StrideRule::Preserve);
}

int32_t leaky_relu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  return call.result(is_positive(x).select(x, x * call.setting(1, computed_in(dtype))), dtype);
}

int32_t elu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr alpha = call.setting(1, computed_in(dtype));
  const Expr scale = call.setting(2, computed_in(dtype));
  const Expr input_scale = call.setting(3, computed_in(dtype));
  return call.result(is_negative(x).select((x * input_scale).apply(Op::Expm1) * (alpha * scale), x * scale), dtype);
}

int32_t softplus(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr beta = call.setting(1, computed_in(dtype));
  const Expr threshold = call.setting(2, computed_in(dtype));
  const Expr scaled = x * beta;
  return call.result((threshold < scaled).select(x, scaled.apply(Op::Exp).apply(Op::Log1p) / beta), dtype);
}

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

struct Row {
  std::string_view name;
  std::initializer_list<std::string_view> overloads;  // empty for the one without a name
  Rule rule;
};

const Row kRows[] = {
    {"add", {"Tensor", "Scalar"}, add<false>},
    {"sub", {"Tensor", "Scalar"}, add<true>},
    {"rsub", {"Tensor", "Scalar"}, add<true, 1, 0>},
    {"mul", {"Tensor", "Scalar"}, multiply},
    {"div", {"Tensor", "Scalar"}, divide},
    {"true_divide", {"Tensor", "Scalar"}, divide},
    {"div", {"Tensor_mode", "Scalar_mode"}, divide_with_mode},
    {"floor_divide", {}, floor_divide},
    {"floor_divide", {"Scalar"}, floor_divide},
    {"remainder", {"Tensor", "Scalar", "Scalar_Tensor"}, remainder<true>},
    {"fmod", {"Tensor", "Scalar"}, remainder<false>},
    {"addcmul", {}, add_product},
    {"addcdiv", {}, add_quotient},
    {"lerp", {"Tensor", "Scalar"}, interpolate},
    {"pow", {"Tensor_Scalar"}, power_of_tensor},
    {"pow", {"Tensor_Tensor"}, power<StrideRule::Iterator>},
    {"pow", {"Scalar"}, power<StrideRule::Contiguous>},

    {"neg", {}, keeps_dtype<just<Op::Neg>>},
    {"abs", {}, keeps_dtype<magnitude>},
    {"sign", {}, keeps_dtype<sign>},
    {"square", {}, keeps_dtype<square>},
    {"relu", {}, keeps_dtype<relu>},
    {"floor", {}, keeps_dtype<to_whole<Op::Floor>>},
    {"ceil", {}, keeps_dtype<to_whole<Op::Ceil>>},
    {"trunc", {}, keeps_dtype<to_whole<Op::Trunc>>},
    {"round", {}, keeps_dtype<to_whole<Op::Round>>},
    {"reciprocal", {}, gives_floats<inverse>},
    {"sqrt", {}, gives_floats<just<Op::Sqrt>>},
    {"rsqrt", {}, gives_floats<rsqrt>},
    {"exp", {}, gives_floats<just<Op::Exp>>},
    {"expm1", {}, gives_floats<just<Op::Expm1>>},
    {"log", {}, gives_floats<just<Op::Log>>},
    {"log1p", {}, gives_floats<just<Op::Log1p>>},
    {"log2", {}, gives_floats<just<Op::Log2>>},
    {"sin", {}, gives_floats<just<Op::Sin>>},
    {"cos", {}, gives_floats<just<Op::Cos>>},
    {"tanh", {}, gives_floats<just<Op::Tanh>>},
    {"erf", {}, gives_floats<just<Op::Erf>>},
    {"sigmoid", {}, gives_floats<sigmoid>},

    {"silu", {}, takes_floats<silu>},
    {"mish", {}, takes_floats<mish>},
    {"hardsigmoid", {}, takes_floats<hardsigmoid>},
    {"hardswish", {}, takes_floats<hardswish>},
    {"relu6", {}, takes_floats<zero_to_six, StrideRule::Preserve>},
    {"gelu", {}, gelu},
    {"log_sigmoid", {}, log_sigmoid},
    {"leaky_relu", {}, leaky_relu},
    {"elu", {}, elu},
    {"softplus", {}, softplus},
    {"hardtanh", {}, hardtanh},

    {"clamp", {}, clamp<1, 2>},
    {"clip", {}, clamp<1, 2>},
    {"clamp_min", {}, clamp<1, kNoBound>},
    {"clamp_max", {}, clamp<kNoBound, 1>},
    {"clamp", {"Tensor"}, clamp_between_tensors},
    {"maximum", {}, promotes<larger>},
    {"minimum", {}, promotes<smaller>},
    {"max", {"other"}, promotes<larger>},
    {"min", {"other"}, promotes<smaller>},
    {"fmax", {}, promotes<larger_number>},
    {"fmin", {}, promotes<smaller_number>},

    {"eq", {"Tensor", "Scalar"}, compare<Op::Equal>},
    {"ne", {"Tensor", "Scalar"}, compare<Op::NotEqual>},
    {"lt", {"Tensor", "Scalar"}, compare<Op::Less>},
    {"le", {"Tensor", "Scalar"}, compare<Op::LessEqual>},
    {"gt", {"Tensor", "Scalar"}, compare<Op::Less, true>},
    {"ge", {"Tensor", "Scalar"}, compare<Op::LessEqual, true>},
    {"bitwise_and", {"Tensor", "Scalar"}, bitwise<Op::And>},
    {"bitwise_or", {"Tensor", "Scalar"}, bitwise<Op::Or>},
    {"bitwise_xor", {"Tensor", "Scalar"}, bitwise<Op::Xor>},
    {"__and__", {"Tensor", "Scalar"}, bitwise<Op::And>},
    {"__or__", {"Tensor", "Scalar"}, bitwise<Op::Or>},
    {"__xor__", {"Tensor", "Scalar"}, bitwise<Op::Xor>},
    {"bitwise_not", {}, bitwise_not},
    {"logical_and", {}, logical<Op::And>},
    {"logical_or", {}, logical<Op::Or>},
    {"logical_xor", {}, logical<Op::Xor>},
    {"logical_not", {}, logical_not},
    {"isnan", {}, is_nan},
    {"where", {"self", "ScalarSelf", "ScalarOther", "Scalar"}, where},
    {"masked_fill", {"Scalar"}, masked_fill},

    {"to", {"dtype"}, to_dtype},
    {"type_as", {}, type_as},
};

}  // namespace

Rule find_rule(std::string_view name) {
  static const auto rules = [] {
    std::unordered_map<std::string, Rule> by_name;
    for (const Row& row : kRows) {
      const std::string base = "aten::" + std::string(row.name);
      if (row.overloads.size() == 0) by_name[base] = row.rule;
      for (std::string_view overload : row.overloads) by_name[base + "." + std::string(overload)] = row.rule;
    }
    return by_name;
  }();
  const auto found = rules.find(std::string(name));
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace torchscribe::kernels
