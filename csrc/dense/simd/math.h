// Activations, with eager's NaNs and infinities. Those that kernels share come from simd/math.h.
#pragma once

#include "dense/simd/vector.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

#include "simd/math.h"

TORCHSCRIBE_INLINE Vector silu(Vector x) { return x * sigmoid_f32(x); }
TORCHSCRIBE_INLINE Vector hardsigmoid(Vector x) { return clamp(x + 3, splat(0), splat(6)) * (1.0f / 6); }
TORCHSCRIBE_INLINE Vector hardswish(Vector x) { return x * hardsigmoid(x); }

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
