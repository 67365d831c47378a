// What a node may do with the memory of a CUDA device.
#pragma once

#include "ir/graph.h"

namespace torchscribe::replay {

enum class DeviceUse : uint8_t {
  None,
  View,  // reads only the layout of its first operand
  // It only launches kernels. The layouts of its results and its errors follow from the layouts of its operands.
  Launches,
  Overwrites,  // the same, into its first operand
  Operands,    // anything, but only with the tensors that it is given
  Any,
};

DeviceUse device_use(const Function& function, const Node& node);

// For a call of the first four kinds: whether it would fetch a number from a tensor, or upload one.
bool meets_the_host(const Operator& op, std::span<const Value> operands);

// Whether the value may be or hold a CUDA tensor.
bool reaches_cuda(const Value& value);

}  // namespace torchscribe::replay
