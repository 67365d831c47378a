// Rules for mathematical functions and activations.
#include <numbers>

#include "kernels/formulas.h"

namespace torchscribe::kernels {
namespace {

using namespace formulas;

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

int32_t log_add_exp(Call& call) {
  const ScalarType dtype = only_floating(call.promote({0, 1}));
  const Expr a = call.operand(0, dtype);
  const Expr b = call.operand(1, dtype);
  const Expr gap = (a == b).select(a.literal(0), (a - b).apply(Op::Abs));  // equal infinities have none
  return call.result(larger(a, b) + (-gap).apply(Op::Exp).apply(Op::Log1p), dtype);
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

Expr exponential_unit(Expr x, Expr alpha, Expr scale, Expr input_scale) {
  return is_negative(x).select((x * input_scale).apply(Op::Expm1) * (alpha * scale), x * scale);
}

Expr selu(Expr x) {
  const Expr alpha = x.literal(1.6732632423543772), scale = x.literal(1.0507009873554805);
  return exponential_unit(x, alpha, scale, x.literal(1));
}

int32_t elu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr alpha = call.setting(1, computed_in(dtype));
  const Expr scale = call.setting(2, computed_in(dtype));
  const Expr input_scale = call.setting(3, computed_in(dtype));
  return call.result(exponential_unit(x, alpha, scale, input_scale), dtype);
}

int32_t softplus(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  const Expr x = call.operand(0, dtype);
  const Expr beta = call.setting(1, computed_in(dtype));
  const Expr threshold = call.setting(2, computed_in(dtype));
  const Expr scaled = x * beta;
  return call.result((threshold < scaled).select(x, scaled.apply(Op::Exp).apply(Op::Log1p) / beta), dtype);
}

const PointwiseRule kRules[] = {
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
    {"logaddexp", {}, log_add_exp},

    {"silu", {}, takes_floats<silu>},
    {"mish", {}, takes_floats<mish>},
    {"hardsigmoid", {}, takes_floats<hardsigmoid>},
    {"hardswish", {}, takes_floats<hardswish>},
    {"relu6", {}, takes_floats<zero_to_six, StrideRule::Preserve>},
    {"gelu", {}, gelu},
    {"log_sigmoid", {}, log_sigmoid},
    {"leaky_relu", {}, leaky_relu},
    {"elu", {}, elu},
    {"selu", {}, takes_floats<selu>},
    {"softplus", {}, softplus},
};

}  // namespace

std::span<const PointwiseRule> function_rules() { return kRules; }

}  // namespace torchscribe::kernels
