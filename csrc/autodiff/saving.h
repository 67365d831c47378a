// Chooses between saving a value for a backward pass and computing it again there.
#pragma once

#include "autodiff/backward.h"

namespace torchscribe::autodiff {

// Gives each exposed step of the present trace its snapshot, which is taken only if it is saved. One that is a copy in
// eager becomes a copy.
void add_snapshots();

// Has the steps before `end` read the snapshots among `saved`. No gradient can be taken through them from then on.
void compute_from_snapshots(StepId end, const StepIds& saved);

// For each step of the present trace, whether it is saved. All `needs` follow from the saved steps, which are those of
// the fewest bytes. A step that is `fixed` is never computed again.
//
// Where `others_may_write`, a tensor that code outside can reach is read only where it is needed itself, as in eager.
std::vector<bool> choose_saved(std::span<const Need> needs, const std::vector<bool>& fixed, bool others_may_write);

// The saved steps that these follow from, in ascending order.
StepIds saved_for(std::span<const Need> needs, const std::vector<bool>& saved);

}  // namespace torchscribe::autodiff
