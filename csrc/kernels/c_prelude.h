// The types and vector functions that generated C stands on.
#pragma once

#include <string>

#include "kernels/kernel.h"

namespace torchscribe::kernels {

// The text of those headers of simd/ that the kernel needs.
std::string c_prelude(const Kernel& kernel);

}  // namespace torchscribe::kernels
