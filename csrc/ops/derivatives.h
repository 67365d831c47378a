// The derivative column of the rows. Each formula has PyTorch's values at kinks, ties, zeros and infinities.
#pragma once

#include "autodiff/trace.h"

namespace torchscribe::ops::slope {

using autodiff::Derivative;

Derivative one, zero;
Derivative add, sub, rsub, mul, div, div_with_mode, remainder, fmod, addcmul, addcdiv, lerp, pow;
Derivative neg, abs, square, reciprocal, sqrt, rsqrt, exp, exp2, expm1, log, log1p, log2, log10, logaddexp;
Derivative sin, cos, tan, asin, acos, atan, atan2, sinh, cosh, tanh, erf, erfc;
Derivative relu, relu6, leaky_relu, hardtanh, hardsigmoid, hardswish, sigmoid, log_sigmoid, silu, mish, gelu, elu, selu,
    softplus;
// Of threshold_backward and its like, which are linear in the gradient and flat in the input.
Derivative gate;
Derivative gelu_gradient, tanh_gradient, sigmoid_gradient, softplus_gradient, elu_gradient;
Derivative clamp, clamp_min, clamp_max, maximum, minimum, fmax, fmin, nan_to_num, where, masked_fill;

}  // namespace torchscribe::ops::slope
