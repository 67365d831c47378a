// Splits a kernel into passes along its reduced dimension: each reduction has to end before its users can start.
#pragma once

#include <vector>

#include "kernels/kernel.h"

namespace torchscribe::kernels {

// A kernel that reduces nothing has one pass, along its columns.
struct Sweeps {
  struct Pass {
    std::vector<Register> before;  // what is the same all along, and can be computed once the earlier passes have run
    std::vector<Register> inside;  // in order, with the reductions that it feeds
    int weight = 0;                // roughly, the machine instructions for one vector
  };

  // Which values a pass keeps for the later ones that need them. The rest are computed again.
  enum class Saving : uint8_t { None, Costly, All };

  explicit Sweeps(const Kernel& kernel, Saving saving = Saving::Costly);

  std::vector<Pass> passes;
  int saved_count = 0;
  // For each register:
  std::vector<bool> varies;     // along the pass
  std::vector<int> first_pass;  // that has it inside, or -1
  std::vector<int> saved;       // its place among the values that are kept for later passes, or -1
};

}  // namespace torchscribe::kernels
