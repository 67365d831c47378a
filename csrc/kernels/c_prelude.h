// The types and vector functions that generated C stands on.
#pragma once

#include <string>

#include "kernels/kernel.h"

namespace torchscribe::kernels {

// Those parts that the kernel needs.
std::string c_prelude(const Kernel& kernel);

// The costly functions of one floating-point element. They stand on the rest of the prelude.
std::string c_math(Element element);
// Float32 powers, which need c_math() of both elements.
std::string c_single_power();

}  // namespace torchscribe::kernels
