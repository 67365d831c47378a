// Deep copies of module state, and freeze, which is built on them.
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/link.h"
#include "runtime/executable.h"
#include "runtime/frozen_weights.h"
#include "runtime/narrowing.h"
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

std::vector<Slot> copy_slots(const std::vector<Slot>& slots, ValueCopier::Replace replace) {
  ValueCopier copier(std::move(replace));
  std::vector<Slot> copies;
  for (const Slot& slot : slots) copies.push_back({copier.copy(slot.value), slot.constant});
  return copies;
}

// Whether a module's own `train` or `eval` reads more state than flags and numbers, and so could reach a tensor.
bool may_switch_tensors(const Program& program, const std::vector<Slot>& slots) {
  const auto reads_state = [&](const Node& node) {
    return node.op->intrinsic == Intrinsic::HostCall ||
           (node.op->intrinsic == Intrinsic::StateGet && !slots[node.inputs[0].constant().as_int()].value.is_real());
  };
  for (const Method& method : program.methods) {
    if (!method.is_upkeep() || !(method.name.ends_with(".train") || method.name.ends_with(".eval"))) continue;
    for (const Function* function : with_callees(program, method.function)) {
      if (std::ranges::any_of(function->nodes(), reads_state)) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Slot> copy_slots(const std::vector<Slot>& slots) {
  LeafCopier leaves;
  return copy_slots(slots, std::ref(leaves));
}

std::shared_ptr<Executable> freeze(const Executable& original, bool is_switched, const Narrowing& narrowing) {
  Program program = original.program();
  // Weights that become narrow need no copy first, unless a module's own code might write them.
  const bool copies_first = !is_switched && may_switch_tensors(program, original.slots());
  program.slots = copies_first ? copy_slots(original.slots()) : copy_slots(original.slots(), std::identity());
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
  const std::vector<Slot> wide = program.slots;
  if (narrowing.precision != Precision::Float32) narrow_weights(program, narrowing);
  if (!copies_first) {
    std::unordered_set<const void*> narrow;
    for (size_t index = 0; index < wide.size(); ++index) {
      const Value& value = program.slots[index].value;
      if (value.is_tensor() && value.identity() != wide[index].value.identity()) narrow.insert(value.identity());
    }
    LeafCopier leaves;
    program.slots = copy_slots(
        program.slots, [&](const Value& leaf) { return narrow.contains(leaf.identity()) ? leaf : leaves(leaf); });
  }
  seal_constants(program.slots);
  program.is_frozen = true;
  return Executable::create(std::move(program));
}

}  // namespace torchscribe
