#include "passes/constant_tensors.h"

#include <ATen/core/Tensor.h>

#include <unordered_set>

#include "ir/effects.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

using Identities = std::unordered_set<const void*>;

const void* memory_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// Adds the memory of every tensor that `root` reaches.
void add_reachable(const Value& root, Identities& reached) {
  std::vector<const Value*> pending{&root};
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    if (value.is_tensor()) reached.insert(memory_of(value.as_tensor()));
    if (!value.is_instance() || !reached.insert(value.identity()).second) continue;
    for (const auto& [name, attribute] : value.as_instance().attributes) pending.push_back(&attribute);
    if (value.is_sequence()) {
      for (const Value& item : value.as_sequence().items) pending.push_back(&item);
    } else if (value.is_table()) {
      for (const Table::Entry& entry : value.as_table()) pending.insert(pending.end(), {&entry.key, &entry.value});
    }
  }
}

}  // namespace

std::vector<bool> find_constant_tensors(std::span<const Function> functions, std::span<const Slot> slots) {
  std::vector<bool> escapes(slots.size());
  for (const Function& function : functions) {
    std::vector<bool> exposed = find_exposed(function);
    for (const Node& node : function.nodes()) {
      if (node.op->intrinsic != Intrinsic::StateGet || !exposed[node.outputs[0]]) continue;
      escapes[node.inputs[0].constant().as_int()] = true;
    }
  }
  Identities unsafe{nullptr};
  for (size_t index = 0; index < slots.size(); ++index) {
    if (escapes[index] || !slots[index].constant) add_reachable(slots[index].value, unsafe);
  }
  std::vector<bool> constant(slots.size());
  for (size_t index = 0; index < slots.size(); ++index) {
    if (!slots[index].constant || !slots[index].value.is_tensor()) continue;
    const at::Tensor& tensor = slots[index].value.as_tensor();
    constant[index] = !tensor.requires_grad() && !unsafe.contains(memory_of(tensor));
  }
  return constant;
}

bool mark_constant_tensors(Function& function, const PassContext& context) {
  if (!context.constant_tensors) return false;
  for (const Node& node : function.nodes()) {
    if (node.op->intrinsic != Intrinsic::StateGet) continue;
    size_t slot = node.inputs[0].constant().as_int();
    if ((*context.constant_tensors)[slot]) function.variables[node.outputs[0]].constant = context.slots[slot].value;
  }
  return false;
}

}  // namespace torchscribe
