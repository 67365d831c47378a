// What may be the case when a function runs, for the passes that group and move its operators.
#pragma once

#include "passes/pipeline.h"

namespace torchscribe {

// Whether any of its tensors is known to be on a CUDA device.
bool uses_cuda(const Function& function);

bool may_autocast(const Function& function, const PassContext& context);

// Whether autograd may record the function's operators. They then keep their order, since backward adds up a tensor's
// gradients in the reverse of it, and the first one to arrive decides the strides of the sum.
bool may_be_recorded(const Function& function, const PassContext& context);

// Whether the function may carry on after an error in this block, so that it matters which of two errors comes.
bool may_recover(const Function& function, const Block& block);

// For each variable, whether it follows from constants and the sizes of tensors, or from the parameters if those do.
// A group plans anew for every value of an index, which would cost more than it saves for, say, a loop's counter.
std::vector<bool> find_steady(const Function& function, bool parameters_are = false);

// Whether the node is a view whose place is given by numbers among its operands.
bool takes_positions(const Node& node);

}  // namespace torchscribe
