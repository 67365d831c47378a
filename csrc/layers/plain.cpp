#include "layers/plain.h"

#include <algorithm>

#include "values/fast_tensors.h"

namespace torchscribe::layers {

const at::Tensor* plain_tensor(const Value& value, c10::ScalarType dtype) {
  const at::Tensor* tensor = stand_in::plain_tensor(value);
  return tensor && tensor->is_cpu() && tensor->scalar_type() == dtype ? tensor : nullptr;
}

const at::Tensor* any_floats(const Value& value) {
  const c10::ScalarType dtype = value.is_tensor() ? value.as_tensor().scalar_type() : c10::kFloat;
  return plain_tensor(value, is_layer_float(dtype) ? dtype : c10::kFloat);
}

bool may_be_any_floats(const Function& function, const Operand& operand) {
  return may_be_plain(function, operand) || may_be_plain(function, operand, c10::kBFloat16) ||
         may_be_plain(function, operand, c10::kHalf);
}

at::Tensor with_dtype(const at::Tensor& tensor, c10::ScalarType dtype) {
  if (tensor.scalar_type() == dtype) return tensor;
  return empty_cpu(tensor.sizes(), dtype).copy_(tensor);
}

bool may_be_plain(const Function& function, const Operand& operand, c10::ScalarType dtype) {
  if (operand.is_constant() || !function.type_of(operand).may_be(Kind::Tensor)) return false;
  const TensorFacts& facts = function.variables[operand.var()].facts;
  return facts.dtype.value_or(dtype) == dtype && (facts.device.is_none() || facts.device.as_device().is_cpu());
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
