// The types and vector functions that generated C stands on.
#pragma once

#include <string>

#include "kernels/kernel.h"

namespace torchscribe::kernels {

// Whether it computes with 64-bit elements, as a power of float32 does too. Its vectors then have half as many lanes.
bool has_wide_lanes(const Kernel& kernel);

// The text of those headers of simd/ that the kernel needs.
std::string c_prelude(const Kernel& kernel);

}  // namespace torchscribe::kernels
