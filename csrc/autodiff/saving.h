// Chooses between saving a value for a backward pass and computing it again there.
#pragma once

#include "autodiff/backward.h"

namespace torchscribe::autodiff {

// For each step of the present trace, whether it is saved. All `needs` follow from the saved steps, which are those of
// the fewest bytes. A step that is `fixed` is never computed again.
//
// Where `others_may_write`, a tensor that code outside can reach is saved only if it is needed itself, as in eager.
std::vector<bool> choose_saved(std::span<const Need> needs, const std::vector<bool>& fixed, bool others_may_write);

// The same for a node, whose pass may run only some of the steps: `needs` are by step, and gradients come in at
// `roots`. A step depends on a tensor that code outside can write only if eager, in every pass that runs the step,
// would find that write too.
std::vector<bool> choose_saved_for_passes(std::vector<std::vector<Need>> needs, const std::vector<bool>& roots,
                                          const std::vector<bool>& fixed);

// The saved steps that these follow from, in ascending order.
StepIds saved_for(std::span<const Need> needs, const std::vector<bool>& saved);

}  // namespace torchscribe::autodiff
