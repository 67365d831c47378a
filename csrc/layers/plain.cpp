#include "layers/plain.h"

#include <c10/core/GradMode.h>

#include <algorithm>

#include "values/fast_tensors.h"

namespace torchscribe::layers {

using c10::DispatchKey;

bool modes_are_plain() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  return c10::default_included_set.isSupersetOf(local.included_) && local.excluded_.has(DispatchKey::AutocastCPU);
}

const at::Tensor* plain_tensor(const Value& value, c10::ScalarType dtype) {
  constexpr c10::DispatchKeySet kPlain(
      {DispatchKey::CPU, DispatchKey::AutogradCPU, DispatchKey::ADInplaceOrView, DispatchKey::AutocastCPU});
  if (!value.is_tensor()) return nullptr;
  const at::Tensor& tensor = value.as_tensor();
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (!kPlain.isSupersetOf(impl.key_set()) || tensor.scalar_type() != dtype || impl.numel() == 0 ||
      !impl.has_storage() || !impl.storage_initialized()) {
    return nullptr;
  }
  if (!impl.autograd_meta()) return &tensor;
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined() ? nullptr : &tensor;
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
