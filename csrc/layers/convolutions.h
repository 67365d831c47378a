// Convolutions whose weights change between calls, and their gradients: those of 1×1 filters, and depthwise ones.
#pragma once

#include <memory>

#include "ir/graph.h"

namespace torchscribe::layers {

// The arguments are those of conv2d, or of convolution_backward for one gradient, as locate() gives them.
std::shared_ptr<const NativeKernel> make_convolution_kernel(std::vector<Operand> arguments);
std::shared_ptr<const NativeKernel> make_convolution_gradient_kernel(std::vector<Operand> arguments, bool of_input);

}  // namespace torchscribe::layers
