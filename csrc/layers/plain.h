// How the native layers read their operands and make their results.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "ir/graph.h"
#include "values/stand_in.h"

namespace torchscribe::layers {

using stand_in::modes_are_plain;

// The value's tensor, if it is plain, on the CPU and of that dtype.
const at::Tensor* plain_tensor(const Value& value, c10::ScalarType dtype = c10::kFloat);

// Some layers compute all of these in float32.
inline bool is_layer_float(c10::ScalarType dtype) {
  return dtype == c10::kFloat || dtype == c10::kBFloat16 || dtype == c10::kHalf;
}
// As plain_tensor, for any of them.
const at::Tensor* any_floats(const Value& value);

// Whether specialisation has left it open that the operand is a tensor of that dtype on the CPU.
bool may_be_plain(const Function& function, const Operand& operand, c10::ScalarType dtype = c10::kFloat);
bool may_be_any_floats(const Function& function, const Operand& operand);

at::Tensor with_dtype(const at::Tensor& tensor, c10::ScalarType dtype);

// An operand of a node in a group's body that is a constant or one of the group's inputs.
inline const Value& value_of(const Operand& operand, std::span<const Value> inputs) {
  return operand.is_var() ? inputs[operand.var()] : operand.constant();
}

// The operand as value_of() takes it: a variable becomes its position among the group's inputs.
Operand locate(const Operand& operand, const Node& group);

at::Tensor new_floats(c10::IntArrayRef sizes);
at::Tensor new_floats(c10::IntArrayRef sizes, c10::IntArrayRef strides);

}  // namespace torchscribe::layers
