#pragma once

#include "ir/program.h"

namespace torchscribe {

// Throws IrError unless the program is well formed, which is all that the passes and the interpreter rely on.
// Safe on any input. It does not judge types.
void verify(const Program& program);

// The part that holds before SSA form too: indices are in range, and nodes, terminators and edges have their arity.
void verify_structure(const Function& function);

}  // namespace torchscribe
