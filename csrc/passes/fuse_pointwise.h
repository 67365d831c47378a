#pragma once

#include "ir/graph.h"

namespace torchscribe {

// Gathers connected pointwise operators of a block into ts::fused nodes. It needs no dtypes or ranks: whether a group
// runs as a kernel is decided each time it runs.
//
// A group stands where its last member stood. The other members move down to it, but only past nodes that neither use
// their results nor conflict with their effects, so never past a write or a mode switch.
bool fuse_pointwise(Function& function);

}  // namespace torchscribe
