// Activations, with eager's NaNs and infinities. The polynomials are minimax fits, highest power first.
#pragma once

#include "dense/simd/vector.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

template <int Count>
TORCHSCRIBE_INLINE Vector polynomial(const float (&coefficients)[Count], Vector x) {
  Vector sum = splat(coefficients[0]);
#pragma GCC unroll 16
  for (int i = 1; i < Count; ++i) sum = sum * x + coefficients[i];
  return sum;
}

TORCHSCRIBE_INLINE IntVector bits_of(Vector x) { return reinterpret_cast<IntVector>(x); }
TORCHSCRIBE_INLINE Vector from_bits(IntVector bits) { return reinterpret_cast<Vector>(bits); }
TORCHSCRIBE_INLINE Vector abs(Vector x) { return from_bits(bits_of(x) & INT32_MAX); }

// Adding this rounds a small number to an integer k, and leaves k's biased exponent in the low bits of the sum.
inline constexpr float kRounder = 0x1.8p23f + 127;

// exp(x) = (1 + rest) * power, for x from -88 to 88.
struct Exponential {
  Vector rest;
  Vector power;
};

TORCHSCRIBE_INLINE Exponential split_exp(Vector x) {
  constexpr float kTail[] = {0.00138827561f, 0.00836652553f, 0.0416671962f, 0.166665436f, 0.499999982f};
  const Vector rounded = x * 1.44269504f + kRounder, k = rounded - kRounder;
  const Vector r = x - k * 0x1.62e4p-1f - k * 1.42860682e-6f;
  return {polynomial(kTail, r) * (r * r) + r, from_bits(bits_of(rounded) << 23)};
}

// For x <= 0. Results below 1e-38 become zero.
TORCHSCRIBE_INLINE Vector exp_of_negative(Vector x) {
  const auto [rest, power] = split_exp(at_least(x, splat(-88)));
  return rest * power + power;
}

TORCHSCRIBE_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(-abs(x));
  return (x < 0 ? small : splat(1)) / (small + 1);
}

TORCHSCRIBE_INLINE Vector silu(Vector x) { return x * sigmoid(x); }

TORCHSCRIBE_INLINE Vector tanh(Vector x) {
  const auto [rest, power] = split_exp(at_most(abs(x), splat(10)) * 2);
  const Vector grown = rest * power + (power - 1);
  return from_bits(bits_of(grown / (grown + 2)) | (bits_of(x) & INT32_MIN));
}

TORCHSCRIBE_INLINE Vector gelu(Vector x) {
  // log2 of the normal distribution's tail. Past the end of the fit it keeps falling.
  constexpr float kLogTail[] = {-1.6376439e-6f,  2.61803093e-5f, -0.000129663269f,
                                -0.00025711067f, 0.00719772675f, -0.0525727774f,
                                -0.45918849f,    -1.15110683f,   -1};
  constexpr float kPower[] = {0.00132647498f, 0.00967152061f, 0.0555073376f, 0.24022242f, 0.693146978f, 1};
  const Vector size = abs(x), exponent = polynomial(kLogTail, size), rounded = exponent + kRounder;
  const Vector tail = polynomial(kPower, exponent - (rounded - kRounder)) * from_bits(bits_of(rounded) << 23);
  const Vector cut = size < 6 ? tail : Vector{};
  return x * (x < 0 ? cut : 1 - cut);
}

TORCHSCRIBE_INLINE Vector gelu_tanh(Vector x) { return x * sigmoid(x * (x * x * 0.0713548163f + 1.59576912f)); }
TORCHSCRIBE_INLINE Vector hardsigmoid(Vector x) { return clamp(x + 3, splat(0), splat(6)) * (1.0f / 6); }
TORCHSCRIBE_INLINE Vector hardswish(Vector x) { return x * hardsigmoid(x); }

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
