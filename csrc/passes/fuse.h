#pragma once

#include "passes/pipeline.h"

namespace torchscribe {

// Whether autograd may record the function's operators. They then keep their order, since backward adds up a tensor's
// gradients in the reverse of it, and the first one to arrive decides the strides of the sum.
bool may_be_recorded(const Function& function, const PassContext& context);

// Whether the function may carry on after an error in this block, so that it matters which of two errors comes.
bool may_recover(const Function& function, const Block& block);

// For each variable, whether it follows from constants and the sizes of tensors, or from the parameters if those do.
// A group plans anew for every value of an index, which would cost more than it saves for, say, a loop's counter.
std::vector<bool> find_steady(const Function& function, bool parameters_are = false);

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
