#include "ops/derivatives.h"

#include <torch/headeronly/version.h>

#include <cmath>
#include <numbers>

#include "autodiff/steps.h"
#include "ir/pointwise.h"

namespace torchscribe::ops::slope {
namespace {

using autodiff::apply;
using autodiff::Argument;
using autodiff::compare;
using autodiff::Slope;
using autodiff::Traced;
using std::numbers::inv_sqrtpi;
using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::sqrt2;

// PyTorch 2.14 stopped passing a gradient at a clamp's bounds, and gave fmax and fmin the rule of maximum and minimum.
constexpr bool kHasOlderKinks = TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 14;

Traced scaled(Traced x, const Argument& factor) { return factor.is(1) ? x : x * factor; }
Traced power(Traced x, const Argument& exponent) { return apply("pow.Tensor_Scalar", {x, exponent}); }
Traced only_if(Traced condition, Traced x) { return autodiff::where(condition, x, 0); }
Traced unless(Traced condition, Traced x) { return autodiff::where(condition, 0, x); }

bool is_saved_number(const Slope& d, const Argument& factor) {
  return !factor.is_tensor() && autodiff::saves_its_factor(d.step());
}

// An operand that may be a number, as a tensor.
Traced tensor_at(const Slope& d, size_t i) { return d[i].is_tensor() ? d.x(i) : apply("full_like", {d.g(), d[i]}); }

Traced of_remainder(const Slope& d, const char* rounding) {
  return d.wanted == 0 ? d.g() : -d.g() * apply("div.Tensor_mode", {d[0], d[1], Value(rounding)});
}

// Equal operands share the gradient. They are compared in their own order, which decides its strides.
Traced of_extreme(const Slope& d, bool is_largest) {
  const Traced loses = compare(is_largest == (d.wanted == 0) ? "lt" : "gt", d.x(0), d[1]);
  return unless(loses, autodiff::where(compare("eq", d.x(0), d[1]), d.g() * 0.5, d.g()));
}

Traced of_extreme_number(const Slope& d, std::string_view wins) {
  const Traced first = apply("logical_or", {compare(wins, d.x(0), d[1]), apply("isnan", {d[1]})});
  return d.wanted == 0 ? only_if(first, d.g()) : unless(first, d.g());
}

Traced of_clamp(const Slope& d, const Argument& low, const Argument& high) {
  const Traced g = low.is_none() ? d.g() : only_if(compare(kHasOlderKinks ? "ge" : "gt", d.x(), low), d.g());
  return high.is_none() ? g : only_if(compare(kHasOlderKinks ? "le" : "lt", d.x(), high), g);
}

Traced of_exponential_unit(const Slope& d, const Argument& alpha, const Argument& scale, const Argument& rate) {
  if (d.step().writes) d.watch_result();
  return apply("elu_backward", {d.g(), alpha, scale, rate, false, d[0]});
}

}  // namespace

Traced one(const Slope& d) { return d.g(); }
Traced zero(const Slope& d) { return apply("zeros_like", {d.g()}); }

// Arithmetic

Traced add(const Slope& d) { return d.wanted == 0 ? d.g() : scaled(d.g(), d[2]); }
Traced sub(const Slope& d) { return d.wanted == 0 ? d.g() : scaled(-d.g(), d[2]); }
Traced rsub(const Slope& d) { return d.wanted == 1 ? d.g() : scaled(-d.g(), d[2]); }
Traced mul(const Slope& d) {
  const Argument factor = d[1 - d.wanted];
  return is_saved_number(d, factor) ? apply("mul.Scalar", {d.g(), factor}) : d.g() * factor;
}
Traced div(const Slope& d) {
  if (d.wanted == 1) return -d.g() * (d[0] / d[1] / d[1]);
  return is_saved_number(d, d[1]) ? apply("div.Scalar", {d.g(), d[1]}) : d.g() / d[1];
}
Traced div_with_mode(const Slope& d) {
  d.watch(d[1]);
  return d[2].is_none() ? div(d) : zero(d);
}
Traced remainder(const Slope& d) { return of_remainder(d, "floor"); }
Traced fmod(const Slope& d) { return of_remainder(d, "trunc"); }
Traced addcmul(const Slope& d) { return d.wanted == 0 ? d.g() : d.g() * scaled(d.x(3 - d.wanted), d[3]); }

Traced addcdiv(const Slope& d) {
  d.watch(d[2]);
  if (d.wanted == 0) return d.g();
  return d.wanted == 1 ? d.g() * (d[3] / d[2]) : -d.g() * (scaled(d.x(1), d[3]) / (d[2] * d[2]));
}

Traced lerp(const Slope& d) {
  if (d.wanted == 2) return d.g() * (d[1] - d[0]);
  if (d.wanted == 1) return d.g() * d[2];
  if (d[2].is_tensor()) return d.g() * (1 - d[2]);
  if (d[2].is_constant()) return d.g() * (1 - d[2].real());
  const Traced rest = 1 - Argument(apply("full_like", {autodiff::full({}, 0, d.g()->dtype), d[2]}));
  // Read as a number, it is not saved.
  return d.is_recorded() ? autodiff::left_to_eager("aten::multiply.Scalar", {d.g(), rest}, d.g()) : d.g() * rest;
}

Traced pow(const Slope& d) {
  d.watch(d[0]);
  if (d[1].is_tensor()) d.watch_result();
  if (d.wanted == 1) {
    const Traced base = autodiff::cast(tensor_at(d, 0), d.g()->dtype);
    return d.g() * unless(compare("eq", base, 0) & compare("ge", d.x(1), 0), d.y() * apply("log", {base}));
  }
  if (d[1].is(0)) return autodiff::full(d.g()->shape, 0, d.g()->dtype);
  if (d[1].is_constant()) return d.g() * (power(d.x(), d[1].real() - 1) * d[1]);
  const Traced exponent = tensor_at(d, 1);
  return unless(compare("eq", exponent, 0), d.g() * (exponent * apply("pow.Tensor_Tensor", {d[0], exponent - 1})));
}

// Functions

Traced neg(const Slope& d) { return -d.g(); }
Traced square(const Slope& d) { return d.g() * (power(d.x(), 1) * 2); }
Traced reciprocal(const Slope& d) { return -d.g() * (d.y() * d.y()); }
Traced sqrt(const Slope& d) { return d.g() / (d.y() * 2); }
Traced rsqrt(const Slope& d) { return d.g() * -0.5 * power(d.y(), 3); }
Traced exp(const Slope& d) { return d.g() * d.y(); }
Traced exp2(const Slope& d) { return d.g() * d.y() * ln2; }
Traced expm1(const Slope& d) { return d.g() * (d.y() + 1); }
Traced log(const Slope& d) { return d.g() / d.x(); }
Traced log1p(const Slope& d) { return d.g() / (d.x() + 1); }
Traced log2(const Slope& d) { return d.g() / (d.x() * ln2); }
Traced log10(const Slope& d) { return d.g() / (d.x() * ln10); }
Traced logaddexp(const Slope& d) { return d.g() / (apply("exp", {d[1 - d.wanted] - d[d.wanted]}) + 1); }
Traced sin(const Slope& d) { return d.g() * apply("cos", {d[0]}); }
Traced cos(const Slope& d) { return d.g() * -apply("sin", {d[0]}); }
Traced tan(const Slope& d) { return d.g() * (power(d.y(), 2) + 1); }
Traced asin(const Slope& d) { return d.g() * apply("rsqrt", {-d.x() * d.x() + 1}); }
Traced acos(const Slope& d) { return d.g() * -apply("rsqrt", {-d.x() * d.x() + 1}); }
Traced atan(const Slope& d) { return d.g() / (d.x() * d.x() + 1); }
Traced sinh(const Slope& d) { return d.g() * apply("cosh", {d[0]}); }
Traced cosh(const Slope& d) { return d.g() * apply("sinh", {d[0]}); }
Traced erf(const Slope& d) { return apply("exp", {-power(d.x(), 2)}) * (2 * inv_sqrtpi) * d.g(); }
Traced erfc(const Slope& d) { return apply("exp", {-power(d.x(), 2)}) * (-2 * inv_sqrtpi) * d.g(); }

// The gradient of `sgn` is a special zero, which has no strides and stays zero when it meets an infinity.
Traced abs(const Slope& d) {
  if (!d.is_recorded()) return d.g() * apply("sign", {d[0]});
  return d.g() * autodiff::left_to_eager("aten::sgn", {d[0]}, d.x());
}

Traced atan2(const Slope& d) {
  const Traced squares = d[0] * d[0] + d[1] * d[1];
  const Traced inverse = apply("reciprocal", {squares}), at_origin = compare("eq", squares, 0);
  const Traced scale =
      d.is_recorded() ? apply("masked_fill.Scalar", {inverse, at_origin, 0}) : unless(at_origin, inverse);
  return d.g() * (d.wanted == 0 ? d.x(1) : -d.x(0)) * scale;
}

Traced tanh(const Slope& d) { return apply("tanh_backward", {d.g(), d.y()}); }

Traced tanh_gradient(const Slope& d) { return d.wanted == 0 ? gate(d) : d.g() * (d.x(1) * -2) * d[0]; }

// Activations

Traced relu(const Slope& d) { return apply("threshold_backward", {d.g(), d.y(), 0}); }
Traced relu6(const Slope& d) { return apply("hardtanh_backward", {d.g(), d[0], 0, 6}); }
Traced leaky_relu(const Slope& d) {
  if (d.step().writes) d.watch_result();
  return apply("leaky_relu_backward", {d.g(), d[0], d[1], false});
}
Traced hardtanh(const Slope& d) { return apply("hardtanh_backward", {d.g(), d[0], d[1], d[2]}); }
Traced hardsigmoid(const Slope& d) { return apply("hardsigmoid_backward", {d.g(), d[0]}); }

Traced gate(const Slope& d) {
  d.watch(d.step().arguments[1]);
  if (d.wanted == 1) return zero(d);
  autodiff::Arguments arguments = d.step().arguments;
  arguments[0] = d.g();
  return autodiff::pointwise(*d.step().op, std::move(arguments));
}

Traced hardswish(const Slope& d) { return apply("hardswish_backward", {d.g(), d[0]}); }

Traced sigmoid(const Slope& d) { return apply("sigmoid_backward", {d.g(), d.y()}); }
Traced sigmoid_gradient(const Slope& d) { return d.wanted == 0 ? gate(d) : d.g() * d[0] * (d.x(1) * -2 + 1); }

// The first negation gives the result the strides that eager's has, which follow from the gradient's alone.
Traced log_sigmoid(const Slope& narrow) {
  // On the CPU, eager keeps the size of each element from the forward pass, and reads only its sign again.
  const auto tail = [](const Slope& d) {
    return -apply("abs", {autodiff::Trace::current().device.is_cpu() ? d.x_as_it_was() : autodiff::detach(d.x())});
  };
  if (narrow.is_recorded()) {
    const Traced buffer = apply("exp", {tail(narrow)});
    return autodiff::left_to_eager("aten::log_sigmoid_backward", {narrow.g(), narrow.x(), buffer}, narrow.x());
  }
  const Slope d = narrow.widened();
  const Traced share = apply("sigmoid", {tail(d)});
  return -d.g() * autodiff::where(compare("lt", d.x(), 0), share - 1, -share);
}

Traced silu(const Slope& narrow) {
  const Slope d = narrow.widened();
  const Traced share = apply("sigmoid", {d[0]});
  return d.g() * share * (d.x() * (1 - Argument(share)) + 1);
}

Traced mish(const Slope& narrow) {
  const Slope d = narrow.widened();
  const Traced share = apply("tanh", {apply("log1p", {apply("exp", {d[0]})})});
  return d.g() * (share + d.x() * apply("sigmoid", {d[0]}) * (1 - Argument(share * share)));
}

Traced gelu(const Slope& d) { return apply("gelu_backward", {d.g(), d[0], d[1]}); }

// The terms are grouped as PyTorch's are, so that a huge input overflows alike.
Traced gelu_gradient(const Slope& narrow) {
  if (narrow.wanted == 0) return gate(narrow);
  const Slope d = narrow.widened();
  const Traced x = d.x(1);
  if (d[2].constant.as_str() == "none") {
    const Traced squared = x * x, density = apply("exp", {squared * -0.5}) * (inv_sqrtpi / sqrt2);
    return d.g() * d[0] * (density * 2 - squared * density);
  }
  constexpr double kScale = sqrt2 * inv_sqrtpi, kCubic = 0.044715;
  const Traced inner = (x + power(x, 3) * kCubic) * kScale;
  const Traced share = apply("tanh", {inner}), bend = 1 - Argument(share * share);
  const Traced secant = apply("reciprocal", {apply("exp", {inner}) + apply("exp", {-inner})}) * 2;
  const Traced pace = (x * (3 * kCubic) * x + 1) * kScale, half = x * 0.5;
  const Traced of_bend = share * (secant * secant) * -2 * pace * (pace * half),
               of_pace = half * bend * (x * (6 * kCubic * kScale));
  return d.g() * d[0] * (bend * pace + of_bend + of_pace);
}

Traced elu(const Slope& d) { return of_exponential_unit(d, d[1], d[2], d[3]); }
Traced selu(const Slope& d) { return of_exponential_unit(d, 1.6732632423543772, 1.0507009873554805, 1); }

Traced elu_gradient(const Slope& d) {
  if (d.wanted == 0) return gate(d);
  const Traced bent = apply("elu_backward", {scaled(d.g() * d[0], d[3]), d[1], d[2], d[3], d[4], d[5]});
  return bent * compare("lt", d.x(5), 0);
}

Traced softplus(const Slope& d) { return apply("softplus_backward", {d.g(), d[0], d[1], d[2]}); }

Traced softplus_gradient(const Slope& narrow) {
  if (narrow.wanted == 0) return gate(narrow);
  const Slope d = narrow.widened();
  const Traced x = scaled(d.x(1), d[2]), share = apply("sigmoid", {x});
  // A last factor of 1 stays, since it has a say in the strides of the next derivative.
  return apply("sigmoid_backward", {d.g() * d[0], share}) * compare("lt", x, d[3]) * d[2];
}

// Choices

Traced clamp(const Slope& d) { return of_clamp(d, d[1], d[2]); }
Traced clamp_min(const Slope& d) { return of_clamp(d, d[1], {}); }
Traced clamp_max(const Slope& d) { return of_clamp(d, {}, d[1]); }
Traced maximum(const Slope& d) { return of_extreme(d, true); }
Traced minimum(const Slope& d) { return of_extreme(d, false); }
Traced fmax(const Slope& d) { return kHasOlderKinks ? of_extreme_number(d, "ge") : maximum(d); }
Traced fmin(const Slope& d) { return kHasOlderKinks ? of_extreme_number(d, "le") : minimum(d); }
Traced nan_to_num(const Slope& d) { return d.g() * apply("isfinite", {d[0]}); }
Traced where(const Slope& d) { return d.wanted == 1 ? only_if(d.x(), d.g()) : unless(d.x(), d.g()); }
Traced masked_fill(const Slope& d) { return apply("masked_fill.Scalar", {d.g(), d[1], 0}); }

}  // namespace torchscribe::ops::slope
