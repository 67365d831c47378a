#pragma once

#include "ir/program.h"

namespace torchscribe {

// Throws IrError unless the program is well formed, which is all that the passes and the interpreter rely on.
// Safe on any input. It does not judge types.
void verify(const Program& program);

}  // namespace torchscribe
