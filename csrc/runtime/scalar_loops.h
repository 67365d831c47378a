// Finds the loops that are worth running as native code: those of numbers and lists, with no tensor operator.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace torchscribe {

struct LoopMember {
  int32_t loop = -1;  // the outermost such loop that holds the block
  bool is_entry = false;
  bool heads_a_loop = false;  // of any kind
  bool is_counted = false;    // it starts with `i < n`, and each turn raises `i` and leaves `n` as it is
};

inline bool is_poll(const Node& node) { return node.op->intrinsic == Intrinsic::Poll; }

// For each block. The blocks must be sorted.
std::vector<LoopMember> find_scalar_loops(const Function& function);

}  // namespace torchscribe
