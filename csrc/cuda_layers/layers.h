// Frozen linear layers and narrow tables on CUDA. They hold no copy of their weights.
#pragma once

#include "layers/linear.h"

namespace torchscribe::cuda_layers {

using Source = layers::Weights::Source;

// Whether cuBLASLt can apply that to the product, with no change but in rounding.
bool suits_epilogue(const Source& source, const dense::Epilogue& epilogue);

// Either one product with such an activation, or several of one precision. All take the node's input at `input`.
std::shared_ptr<const NativeKernel> make_linear_kernel(std::vector<Source> sources, int input, bool needs_matrix,
                                                       dense::Activation activation);

std::shared_ptr<const NativeKernel> make_lookup_kernel(NarrowWeight table, Operand indices);

}  // namespace torchscribe::cuda_layers
