// Lets a concatenation be a kernel's output where the source has it in the middle: `x * cos + cat((-b, a)) * sin`.
#pragma once

#include "kernels/operator_call.h"

namespace torchscribe::kernels {

// `whole` is what a pointwise `rule` has made of `arguments`, of which the one at `position` is a Join that nothing
// else uses. Gives a Join of the rule's results for each piece, which has the geometry of `whole`, or else `whole`.
int32_t apply_to_pieces(Lowered& lowered, Rule rule, const std::vector<Argument>& arguments, size_t position,
                        int32_t whole, Target target);

}  // namespace torchscribe::kernels
