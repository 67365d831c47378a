// Structural clean-up of a function. Nothing here adds, drops or reorders a node that can run.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// Drops the blocks that the entry does not reach, and numbers the rest in reverse postorder.
// Afterwards an edge goes to an earlier block, or to its own, only if it closes a loop.
bool sort_blocks(Function& function);

// Drops the parameters marked in `doomed`, which is indexed by variable, and their arguments. Not the entry's.
bool remove_parameters(Function& function, const std::vector<bool>& doomed);

// Drops unwind edges that nothing takes, parameters that only ever get one operand, blocks that only pass control on
// and unreachable blocks, and merges straight runs of blocks. Leaves the blocks sorted. Returns whether it did
// anything.
bool tidy_cfg(Function& function);

}  // namespace torchscribe
