// The tensors of a frozen program that the passes may read.
#pragma once

#include <span>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

// For each slot, whether it is constant and holds a tensor that nothing can write or hand out, through any alias.
// `functions` are all those of the program.
std::vector<bool> find_constant_tensors(std::span<const Function> functions, std::span<const Slot> slots);

}  // namespace torchscribe
