// Lets a kernel read a view of a value that the group computes, with no trip through memory.
#pragma once

#include "kernels/lowering.h"

namespace torchscribe::kernels {

// If the source of `view` is cheap and pointwise, adds a stand-in: a term that computes the same from views of the
// source's operands. The view has to be one that works with any strides.
void add_stand_in(Lowered& lowered, int32_t view);

}  // namespace torchscribe::kernels
