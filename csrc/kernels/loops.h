// Chooses how a stage walks its iteration space.
#pragma once

#include "kernels/schedule.h"

namespace torchscribe::kernels {

// For each buffer of a stage, its stride along each dimension of the space.
using SpaceStrides = std::vector<c10::DimVector>;

// Follows the memory of the first buffer.
Loops pointwise_loops(const c10::DimVector& space, const SpaceStrides& strides);

// Sets the stage's loops and the access of its buffers. Throws Unfusable for a reduction that eager does better.
void choose_loops(Stage& stage, const c10::DimVector& space, Axes reduced, const SpaceStrides& strides, Target target);

}  // namespace torchscribe::kernels
