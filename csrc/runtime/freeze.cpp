// Deep copies of module state, and freeze, which is built on them.
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <unordered_map>

#include "ir/link.h"
#include "runtime/executable.h"
#include "runtime/frozen_weights.h"
#include "runtime/value_copier.h"
#include "values/ivalue_conversion.h"

namespace torchscribe {
namespace {

// Copies tensors and generators. Storages that are shared among them are shared among the copies.
class LeafCopier {
 public:
  Value operator()(const Value& leaf) { return leaf.is_tensor() ? copy_tensor(leaf.as_tensor()) : copy_opaque(leaf); }

 private:
  static Value copy_opaque(const Value& value) {
    std::optional<at::Generator> generator = unwrap_generator(value);
    if (!generator) return value;
    std::lock_guard lock(generator->mutex());
    return wrap_generator(generator->clone());
  }

  at::Tensor copy_tensor(const at::Tensor& tensor) {
    bool is_dense = tensor.layout() == c10::kStrided && tensor.has_storage() && !tensor.is_nested() &&
                    !tensor.is_quantized() && !tensor.key_set().has(c10::DispatchKey::Python) &&
                    !tensor._is_zerotensor();
    at::Tensor result = is_dense ? copy_dense(tensor) : tensor.clone();
    if (tensor.requires_grad()) {
      result.set_requires_grad(true);
      if (tensor.is_leaf() && tensor.grad_dtype() != tensor.scalar_type()) result.set_grad_dtype(tensor.grad_dtype());
    }
    return result;
  }

  at::Tensor copy_dense(const at::Tensor& tensor) {
    at::TensorOptions options = at::TensorOptions().device(tensor.device());
    c10::Storage& storage = storages_[tensor.storage().unsafeGetStorageImpl()];
    if (!storage) storage = at::empty({0}, options.dtype(c10::kByte)).set_(tensor.storage()).clone().storage();
    at::Tensor result = at::empty({0}, options.dtype(tensor.dtype()));
    result.set_(storage, tensor.storage_offset(), tensor.sizes(), tensor.strides());
    result._set_conj(tensor.is_conj());
    result._set_neg(tensor.is_neg());
    result.unsafeGetTensorImpl()->set_version_counter(c10::VariableVersion(0));
    return result;
  }

  // The copies are ordinary tensors with no history, whatever modes the caller is in.
  c10::InferenceMode outside_inference_{false};
  c10::NoGradGuard no_grad_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages_;
};

at::Tensor without_grad(const at::Tensor& tensor) { return tensor.requires_grad() ? tensor.variable_data() : tensor; }

}  // namespace

std::vector<Slot> copy_slots(const std::vector<Slot>& slots) {
  LeafCopier leaves;
  ValueCopier copier(std::ref(leaves));
  std::vector<Slot> copies;
  for (const Slot& slot : slots) copies.push_back({copier.copy(slot.value), slot.constant});
  return copies;
}

std::shared_ptr<Executable> freeze(const Executable& original, bool is_switched) {
  Program program = original.program();
  program.slots = copy_slots(original.slots());
  const std::shared_ptr<Executable> copy = Executable::create(program);
  if (!is_switched) {
    const c10::InferenceMode outside_inference(false);
    set_training(*copy, std::nullopt);
  }
  // A module's own `train` may have made tensors that require grad, or have a history.
  ValueCopier copier([](const Value& leaf) { return leaf.is_tensor() ? Value(without_grad(leaf.as_tensor())) : leaf; });
  const std::vector<bool> stored = find_stored_slots(program);
  for (size_t index = 0; index < stored.size(); ++index) {
    program.slots[index] = {copier.copy(copy->slot(index)), !stored[index]};
  }
  seal_constants(program.slots);
  program.is_frozen = true;
  return Executable::create(std::move(program));
}

}  // namespace torchscribe
