// nn.Module's `train` and `eval`, for callers that have no Python.
#include <algorithm>

#include "runtime/executable.h"

namespace torchscribe {
namespace {

// Says whether the module has its own version of the method.
bool call_upkeep(Executable& executable, int32_t module, const std::string& method, std::vector<Value> arguments) {
  const std::string name = "#" + std::to_string(module) + "." + method;
  if (!executable.program().find_method(name)) return false;
  executable.call(name, std::move(arguments));
  return true;
}

// Whether the module's own `train` could not be compiled, but is known to add nothing while it stays in this mode.
bool stays_idle(const Executable& executable, const ModuleInfo& module, bool mode) {
  const auto idle = module.customs.find("uncompiled_train");
  if (idle == module.customs.end() || idle->second != (mode ? "train" : "eval")) return false;
  const auto flag = std::ranges::find(module.attributes, ModuleInfo::Role::Training, &ModuleInfo::Attribute::role);
  return flag != module.attributes.end() && same_constant(executable.slot(flag->slot), mode);
}

void train(Executable& executable, int32_t index, bool mode, std::vector<bool>& done) {
  if (done[index]) return;  // a module that is shared at every level would be met exponentially often
  done[index] = true;
  const ModuleInfo& module = executable.program().modules[index];
  if (!stays_idle(executable, module, mode) && call_upkeep(executable, index, "train", {mode})) return;
  for (const auto& [name, role, slot] : module.attributes) {
    // Setting a slot of a frozen module discards its optimised code.
    if (role == ModuleInfo::Role::Training && !same_constant(executable.slot(slot), mode))
      executable.set_slot(slot, mode);
  }
  for (const ModuleInfo::Child& child : module.children) train(executable, child.module, mode, done);
}

}  // namespace

void set_training(Executable& executable, std::optional<bool> mode) {
  std::vector<bool> done(executable.program().modules.size());
  if (done.empty() || (!mode && call_upkeep(executable, 0, "eval", {}))) return;
  train(executable, 0, mode.value_or(false), done);
}

}  // namespace torchscribe
