#pragma once

#include "passes/pipeline.h"

namespace torchscribe {

// Gathers connected operators of a block into ts::fused nodes: pointwise operators, reductions, and the views, gathers
// and concatenations between them. It needs no dtypes or ranks: whether a group runs as kernels is decided each time it
// runs.
//
// A group stands where its last member stood. The other members move down to it, but only past nodes that neither use
// their results nor conflict with their effects, so never past a write or a mode switch.
//
// In a frozen program one operator on the CPU makes a group too: a kernel starts sooner than the dispatcher does.
bool fuse_operators(Function& function, const PassContext& context);

// The same, for pointwise operators alone.
bool fuse_pointwise(Function& function, const PassContext& context);

// What runs when a group's kernels cannot: its body, with the pointwise parts of a wider group still fused.
Function fallback_of(const Function& body);

}  // namespace torchscribe
