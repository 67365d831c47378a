// A kernel as a list of routines, with a place in scratch memory for each register.
#pragma once

#include <optional>
#include <vector>

#include "kernels/routines.h"

namespace torchscribe::kernels {

struct BlockProgram {
  // With a `pass`, it is that one pass of Sweep::Pieces.
  BlockProgram(const Kernel& kernel, const routines::Table& table, std::optional<int> pass);

  std::vector<Register> constants;    // literals, parameters and extents
  std::vector<routines::Step> steps;  // for each block
  int32_t slots[4] = {};              // by kind
  int64_t vectors_in_block = 0;       // unless a reduction needs more
};

}  // namespace torchscribe::kernels
