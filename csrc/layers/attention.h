#pragma once

#include <memory>
#include <vector>

#include "ir/graph.h"

namespace torchscribe::layers {

enum AttentionArgument { kQuery, kKey, kValue, kMask, kDropout, kCausal, kScale, kGrouped };

// Stands in for scaled_dot_product_attention where eager would use its fused CPU kernel. `arguments` are the
// operator's, as locate() gives them.
std::shared_ptr<const NativeKernel> make_attention_kernel(std::vector<Operand> arguments, bool takes_bfloat16 = false);

}  // namespace torchscribe::layers
