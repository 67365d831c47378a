// In-place operators that nobody could tell from ones that make a new tensor, so that they can fuse.
#pragma once

#include <vector>

#include "ir/graph.h"
#include "kernels/lowering.h"

namespace torchscribe {

// An operator that writes a tensor which was made in its own block, in the same modes, and has no alias.
struct Overwrite {
  size_t position = 0;
  std::vector<size_t> readers;  // of the old contents, which must not move past it
};

// For each block, its overwrites. Whatever uses a target after one is made to use the operator's result instead, which
// is the same tensor.
std::vector<std::vector<Overwrite>> claim_overwrites(Function& function,
                                                     bool (*is_in_place)(const Node&) = kernels::is_in_place);

}  // namespace torchscribe
