// Turns the frontend's draft of a function, in which variables are assigned freely, into SSA.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

struct DraftNode {
  std::string op;                              // an operator's name, or "copy"
  std::vector<std::optional<Operand>> inputs;  // nullopt stands for the default of a dispatcher argument
  std::vector<VarId> outputs;
  LocationId location = kNoLocation;
};

struct DraftBlock {
  std::vector<DraftNode> nodes;
  Terminator terminator;  // its edges have no arguments
  std::optional<BlockId> unwind;
};

// A variable may be assigned many times, and reads as None on a path that has not assigned it.
// An unwind edge sees variables as they were on entry to its block.
struct DraftFunction {
  std::string name;
  std::vector<VarId> parameters;
  std::vector<Variable> variables;
  std::vector<DraftBlock> blocks;  // blocks[0] is the entry
};

// Builds pruned SSA, drops unreachable blocks and merges straight runs of blocks. Throws IrError.
// Call verify() on the program that the function goes into.
Function build_function(DraftFunction draft);

}  // namespace torchscribe
