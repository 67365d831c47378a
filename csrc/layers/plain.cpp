#include "layers/plain.h"

#include <algorithm>

#include "values/fast_tensors.h"

namespace torchscribe::layers {

const at::Tensor* plain_tensor(const Value& value, c10::ScalarType dtype) {
  const at::Tensor* tensor = stand_in::plain_tensor(value);
  return tensor && tensor->is_cpu() && tensor->scalar_type() == dtype ? tensor : nullptr;
}

bool may_be_plain(const Function& function, const Operand& operand) {
  if (operand.is_constant() || !function.type_of(operand).may_be(Kind::Tensor)) return false;
  const TensorFacts& facts = function.variables[operand.var()].facts;
  return facts.dtype.value_or(c10::kFloat) == c10::kFloat &&
         (facts.device.is_none() || facts.device.as_device().is_cpu());
}

Operand locate(const Operand& operand, const Node& group) {
  if (operand.is_constant()) return operand;
  return Operand::of(std::ranges::find(group.inputs, operand.var(), &Operand::var) - group.inputs.begin());
}

at::Tensor new_floats(c10::IntArrayRef sizes) { return empty_cpu(sizes, c10::kFloat); }

at::Tensor new_floats(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  return empty_strided_cpu(sizes, strides, c10::kFloat);
}

}  // namespace torchscribe::layers
