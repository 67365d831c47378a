#pragma once

#include "ir/graph.h"

namespace torchscribe::cuda_layers {

// Stands in for scaled_dot_product_attention with a few queries, as in decoding. `arguments` are the operator's, as
// layers::locate() gives them.
std::shared_ptr<const NativeKernel> make_attention_kernel(std::vector<Operand> arguments);

}  // namespace torchscribe::cuda_layers
