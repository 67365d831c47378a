#pragma once

#include <vector>

#include "ir/graph.h"

namespace torchscribe {

struct Liveness {
  // By block, sorted: the tracked variables of other blocks that this block, or any after it, uses.
  std::vector<std::vector<VarId>> live_in;
  // By variable, tracked or not: a node defines it, and no other block uses it.
  std::vector<bool> local;
};

Liveness find_liveness(const Function& function, const std::vector<bool>& tracked);

}  // namespace torchscribe
