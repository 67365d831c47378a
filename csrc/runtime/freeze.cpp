// Deep copies of module state, and freeze, which is built on them.
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <unordered_map>

#include "runtime/executable.h"
#include "runtime/value_copier.h"
#include "values/ivalue_conversion.h"

namespace torchscribe {
namespace {

enum class Gradients : bool { Drop, Keep };

// Copies tensors and generators. Storages that are shared among them are shared among the copies.
class LeafCopier {
 public:
  explicit LeafCopier(Gradients gradients) : gradients_(gradients) {}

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
    if (gradients_ == Gradients::Keep && tensor.requires_grad()) {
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
  Gradients gradients_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> storages_;
};

void mark_unstored_slots_constant(Program& program) {
  for (Slot& slot : program.slots) slot.constant = true;
  for (const Function& function : program.functions) {
    for (const Block& block : function.blocks) {
      for (const Node& node : block.nodes) {
        if (node.op->intrinsic == Intrinsic::StateSet)
          program.slots[node.inputs[0].constant().as_int()].constant = false;
      }
    }
  }
}

}  // namespace

std::vector<Slot> copy_slots(const std::vector<Slot>& slots) {
  LeafCopier leaves(Gradients::Keep);
  ValueCopier copier(std::ref(leaves));
  std::vector<Slot> copies;
  for (const Slot& slot : slots) copies.push_back({copier.copy(slot.value), slot.constant});
  return copies;
}

std::shared_ptr<Executable> freeze(const Executable& original) {
  Program program = original.program();
  LeafCopier leaves(Gradients::Drop);
  ValueCopier copier(std::ref(leaves));
  const std::vector<Slot> slots = original.slots();
  for (size_t index = 0; index < slots.size(); ++index) program.slots[index].value = copier.copy(slots[index].value);
  for (const ModuleInfo& module : program.modules) {
    for (const ModuleInfo::Attribute& attribute : module.attributes) {
      if (attribute.role == ModuleInfo::Role::Training) program.slots[attribute.slot].value = false;
    }
  }
  mark_unstored_slots_constant(program);
  // A constant slot is what shows that a program is frozen, and a function may have had none.
  if (std::ranges::none_of(program.slots, &Slot::constant)) program.slots.push_back({Value(), true});
  return Executable::create(std::move(program));
}

}  // namespace torchscribe
