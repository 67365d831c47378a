#pragma once

#include "ir/program.h"

namespace torchscribe {

// Counts the nodes and terminators of a program, and throws IrError once they are more than any model needs.
class SizeLimit {
 public:
  void add(size_t count);

 private:
  size_t count_ = 0;
};

// Throws IrError unless the program is well formed, which is all that the passes and the interpreter rely on.
// Safe on any input. It does not judge types.
void verify(const Program& program);

// The part that holds before SSA form too: indices are in range, and nodes, terminators and edges have their arity.
void verify_structure(const Function& function);

}  // namespace torchscribe
