// The rows of mathematical functions and activations.
#include <numbers>

#include "ops/formulas.h"

namespace torchscribe::ops {
namespace {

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

// Eager's CUDA kernels multiply by a sixth that has the precision of a float.
template <Expr (*kFormula)(Expr)>
int32_t takes_sixths(Call& call) {
  fuse_only_if(call.target() == kernels::Target::Cpu || call.dtype(0) != ScalarType::Double);
  return takes_floats<kFormula>(call);
}

int32_t log_add_exp(Call& call) {
  const ScalarType dtype = only_floating(call.promote({0, 1}));
  const Expr a = call.operand(0, dtype);
  const Expr b = call.operand(1, dtype);
  const Expr gap = (a == b).select(a.literal(0), (a - b).apply(Op::Abs));  // equal infinities have none
  return call.result(larger(a, b) + (-gap).apply(Op::Exp).apply(Op::Log1p), dtype);
}

int32_t angle(Call& call) {
  const ScalarType dtype = to_floating(call.promote({0, 1}));
  const Expr y = call.operand(0, dtype);
  const Expr x = call.operand(1, dtype);
  const Expr rise = y.apply(Op::Abs), run = x.apply(Op::Abs);
  // Two zeros or two infinities have no quotient.
  const Expr slope = (rise == run).select(is_nonzero(rise).select(x.literal(1), rise), rise / run);
  const Expr acute = slope.apply(Op::Atan), is_left = is_negative(x.literal(1).apply(Op::CopySign, x));
  return call.result(is_left.select(plus(-acute, std::numbers::pi), acute).apply(Op::CopySign, y), dtype);
}

// Activations with settings

int32_t gelu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  fuse_only_if(is_text(call, 1, "none") || is_text(call, 1, "tanh"));
  return call.result(call.operand(0, dtype).apply(is_text(call, 1, "tanh") ? Op::GeluTanh : Op::Gelu), dtype);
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

// The gradients of some activations, as PyTorch's own operators give them

template <Expr (*kFormula)(Call&, Expr gradient, Expr x, ScalarType wide), size_t kLeading = 0>
int32_t gates(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0));
  fuse_only_if(call.dtype(1) == dtype);
  const Expr first = call.operand(kLeading, dtype), second = call.operand(1 - kLeading, dtype);
  return call.result(kFormula(call, kLeading ? second : first, kLeading ? first : second, computed_in(dtype)), dtype);
}

Expr above_threshold(Call& call, Expr g, Expr x, ScalarType wide) {
  return (x <= call.setting(2, wide)).select(g.literal(0), g);
}

Expr between_bounds(Call& call, Expr g, Expr x, ScalarType wide) {
  return ((call.setting(2, wide) < x) & (x < call.setting(3, wide))).select(g, g.literal(0));
}

Expr leaked(Call& call, Expr g, Expr x, ScalarType wide) {
  fuse_only_if(call.constant(3) && same_constant(call.value(3), false));
  return is_positive(x).select(g, g * call.setting(2, wide));
}

Expr on_gelu(Call& call, Expr g, Expr x, ScalarType) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  const Expr squared = x * x;
  if (is_text(call, 2, "none")) {
    const Expr density = times(times(squared, -0.5).apply(Op::Exp), inv_sqrtpi / sqrt2);
    return g * (times(plus(times(x, 1 / sqrt2).apply(Op::Erf), 1), 0.5) + x * density);
  }
  fuse_only_if(is_text(call, 2, "tanh"));
  constexpr double kScale = sqrt2 * inv_sqrtpi, kCubic = 0.044715;
  const Expr share = times(x + times(squared * x, kCubic), kScale).apply(Op::Tanh);
  const Expr pace = times(plus(times(squared, 3 * kCubic), 1), kScale);
  return g * (times(plus(share, 1), 0.5) + times(x, 0.5) * (x.literal(1) - share * share) * pace);
}

// Near 1 the difference cancels, so the square is not rounded first. Nor is it in eager.
Expr on_tanh(Call&, Expr g, Expr y, ScalarType) { return g * (-y).fma(y, y.literal(1)); }
Expr on_sigmoid(Call&, Expr g, Expr y, ScalarType) { return g * (y.literal(1) - y) * y; }

Expr on_softplus(Call& call, Expr g, Expr x, ScalarType wide) {
  const Expr scaled = x * call.setting(2, wide), grown = scaled.apply(Op::Exp);
  return (call.setting(3, wide) < scaled).select(g, g * grown / plus(grown, 1));
}

int32_t on_elu(Call& call) {
  const ScalarType dtype = only_floating(call.dtype(0)), wide = computed_in(dtype);
  fuse_only_if(call.dtype(5) == dtype && call.constant(4) && same_constant(call.value(4), false));
  const Expr g = call.operand(0, dtype), x = call.operand(5, dtype);
  const Expr scale = call.setting(2, wide), rate = call.setting(3, wide);
  const Expr bent = g * rate * (call.setting(1, wide) * scale) * (x * rate).apply(Op::Exp);
  return call.result(is_positive(x).select(g * scale, bent), dtype);
}

Expr on_ramp(Call&, Expr g, Expr x, ScalarType) {
  return ((x.literal(-3) < x) & (x < x.literal(3))).select(times(g, 1.0f / 6), g.literal(0));
}

Expr on_parabola(Call&, Expr g, Expr x, ScalarType) {
  return (x <= x.literal(-3)).select(g.literal(0), (x.literal(3) <= x).select(g, g * plus(x / x.literal(3), 0.5)));
}

// As epilogues

template <Activation kActivation>
std::optional<EpilogueForm> activates(const Node&) {
  return EpilogueForm{kActivation};
}

std::optional<EpilogueForm> relu_epilogue(const Node&) { return EpilogueForm{Activation::Clamp, 0, INFINITY}; }
std::optional<EpilogueForm> relu6_epilogue(const Node&) { return EpilogueForm{Activation::Clamp, 0, 6, true}; }

std::optional<EpilogueForm> gelu_epilogue(const Node& node) {
  const Value& form = node.inputs[1].constant();
  if (!form.is_str() || (form.as_str() != "none" && form.as_str() != "tanh")) return std::nullopt;
  return EpilogueForm{form.as_str() == "tanh" ? Activation::GeluTanh : Activation::Gelu};
}

const PointwiseRow kRows[] = {
    {"neg", {}, Promoted, keeps_dtype<just<Op::Neg>>, slope::neg},
    {"abs", {}, Promoted, keeps_dtype<magnitude>, slope::abs},
    {"sign", {}, Promoted, keeps_dtype<sign>, slope::zero},
    {"square", {}, SharedFloat, keeps_dtype<square>, slope::square},
    {"relu", {}, Promoted, keeps_dtype<relu>, slope::relu, relu_epilogue},
    {"floor", {}, Promoted, keeps_dtype<to_whole<Op::Floor>>, slope::zero},
    {"ceil", {}, Promoted, keeps_dtype<to_whole<Op::Ceil>>, slope::zero},
    {"trunc", {}, Promoted, keeps_dtype<to_whole<Op::Trunc>>, slope::zero},
    {"round", {}, SharedFloat, keeps_dtype<to_whole<Op::Round>>, slope::zero},
    {"reciprocal", {}, Floating, gives_floats<inverse>, slope::reciprocal},
    {"sqrt", {}, Floating, gives_floats<just<Op::Sqrt>>, slope::sqrt},
    {"rsqrt", {}, Floating, gives_floats<rsqrt>, slope::rsqrt},
    {"exp", {}, Floating, gives_floats<just<Op::Exp>>, slope::exp},
    {"expm1", {}, Floating, gives_floats<just<Op::Expm1>>, slope::expm1},
    {"log", {}, Floating, gives_floats<just<Op::Log>>, slope::log},
    {"log1p", {}, Floating, gives_floats<just<Op::Log1p>>, slope::log1p},
    {"log2", {}, Floating, gives_floats<just<Op::Log2>>, slope::log2},
    {"sin", {}, Floating, gives_floats<just<Op::Sin>>, slope::sin},
    {"cos", {}, Floating, gives_floats<just<Op::Cos>>, slope::cos},
    {"tanh", {}, Floating, gives_floats<just<Op::Tanh>>, slope::tanh, activates<Activation::Tanh>},
    {"erf", {}, Floating, gives_floats<just<Op::Erf>>, slope::erf},
    {"sigmoid", {}, Floating, gives_floats<sigmoid>, slope::sigmoid, activates<Activation::Sigmoid>},
    {"atan", {}, Floating, gives_floats<just<Op::Atan>>, slope::atan},
    {.name = "atan2", .gives = Floating, .formula = angle, .derivative = slope::atan2, .has_joint_derivative = true},
    {"logaddexp", {}, SharedFloat, log_add_exp, slope::logaddexp},

    {"silu", {}, SharedFloat, takes_floats<silu>, slope::silu, activates<Activation::Silu>},
    {"mish", {}, SharedFloat, takes_floats<mish>, slope::mish},
    {"hardsigmoid", {}, SharedFloat, takes_sixths<hardsigmoid>, slope::hardsigmoid, activates<Activation::Hardsigmoid>},
    {"hardswish", {}, SharedFloat, takes_sixths<hardswish>, slope::hardswish, activates<Activation::Hardswish>},
    {"relu6", {}, SharedFloat, takes_floats<zero_to_six, StrideRule::Preserve>, slope::relu6, relu6_epilogue},
    {"gelu", {}, SharedFloat, gelu, slope::gelu, gelu_epilogue},
    {"log_sigmoid", {}, SharedFloat, log_sigmoid, slope::log_sigmoid},
    {"leaky_relu", {}, SharedFloat, leaky_relu, slope::leaky_relu},
    {"elu", {}, SharedFloat, elu, slope::elu},
    {"selu", {}, SharedFloat, takes_floats<selu>, slope::selu},
    {"softplus", {}, SharedFloat, softplus, slope::softplus},

    {"threshold_backward", {}, SharedFloat, gates<above_threshold, 1>, slope::gate},
    {"hardtanh_backward", {}, SharedFloat, gates<between_bounds>, slope::gate},
    {"leaky_relu_backward", {}, SharedFloat, gates<leaked, 1>, slope::gate},
    {"gelu_backward", {}, SharedFloat, gates<on_gelu>, slope::gelu_gradient},
    {"tanh_backward", {}, SharedFloat, gates<on_tanh>, slope::tanh_gradient},
    {"sigmoid_backward", {}, SharedFloat, gates<on_sigmoid>, slope::sigmoid_gradient},
    {"softplus_backward", {}, SharedFloat, gates<on_softplus>, slope::softplus_gradient},
    {"elu_backward", {}, SharedFloat, on_elu, slope::elu_gradient},
    {"hardsigmoid_backward", {}, SharedFloat, gates<on_ramp>},
    {"hardswish_backward", {}, SharedFloat, gates<on_parabola>},

    {"round", {"decimals"}, SharedFloat, nullptr, slope::zero},
    {"tan", {}, Floating, nullptr, slope::tan},
    {"sinh", {}, Floating, nullptr, slope::sinh},
    {"cosh", {}, Floating, nullptr, slope::cosh},
    {"asin", {}, Floating, nullptr, slope::asin},
    {"acos", {}, Floating, nullptr, slope::acos},
    {"exp2", {}, Floating, nullptr, slope::exp2},
    {"log10", {}, Floating, nullptr, slope::log10},
    {"erfc", {}, Floating, nullptr, slope::erfc},
};

}  // namespace

Rows function_rows() { return kRows; }

}  // namespace torchscribe::ops
