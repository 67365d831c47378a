// Deep copies of module state, and freeze, which is built on them.
#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <unordered_map>

#include "runtime/executable.h"
#include "values/error.h"
#include "values/ivalue_conversion.h"

namespace torchscribe {
namespace {

constexpr int kMaxNesting = 1000;

enum class Gradients : bool { Drop, Keep };

// Whatever is shared among the values that one copier is given is shared among their copies.
class StateCopier {
 public:
  explicit StateCopier(Gradients gradients) : gradients_(gradients) {}

  Value copy(const Value& value, int depth = 0) {
    if (depth > kMaxNesting) raise_error(ErrorKind::RecursionError, "module state is nested too deeply to copy");
    if (value.is(Kind::Slice)) {
      const Slice& slice = value.as_slice();
      return Value::slice(copy(slice.start, depth + 1), copy(slice.stop, depth + 1), copy(slice.step, depth + 1));
    }
    if (!value.is_tensor() && !value.is_instance() && !value.is(Kind::Opaque)) return value;
    if (auto known = copies_.find(value.identity()); known != copies_.end()) return known->second;
    if (value.is_instance()) return copy_instance(value, depth + 1);
    return copies_[value.identity()] = value.is_tensor() ? Value(copy_tensor(value.as_tensor())) : copy_opaque(value);
  }

 private:
  static Value empty_like(const Value& value) {
    const ClassRef& cls = value.as_instance().cls;
    switch (value.kind()) {
      case Kind::Tuple: return Value::tuple({}, cls);
      case Kind::List: return Value::list({}, cls);
      case Kind::Dict: return Value::dict(cls);
      case Kind::Set: return Value::set(cls);
      default: return Value::object(cls);
    }
  }

  Value copy_instance(const Value& value, int depth) {
    Value result = copies_[value.identity()] = empty_like(value);  // first, since it may hold itself
    if (value.is_sequence()) {
      for (const Value& item : value.as_sequence().items) result.as_sequence().items.push_back(copy(item, depth));
    } else if (value.is_table()) {
      for (const Table::Entry& entry : value.as_table()) {
        result.as_table().set(copy(entry.key, depth), copy(entry.value, depth));
      }
    }
    for (const auto& [name, attribute] : value.as_instance().attributes) {
      result.as_instance().set_attribute(name, copy(attribute, depth));
    }
    return result;
  }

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
  std::unordered_map<const void*, Value> copies_;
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
  StateCopier copier(Gradients::Keep);
  std::vector<Slot> copies;
  for (const Slot& slot : slots) copies.push_back({copier.copy(slot.value), slot.constant});
  return copies;
}

std::shared_ptr<Executable> freeze(const Executable& original) {
  Program program = original.program();
  StateCopier copier(Gradients::Drop);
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
