// nn.Module's `train` and `eval`, for callers that have no Python.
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

void train(Executable& executable, int32_t index, bool mode, std::vector<bool>& done) {
  if (done[index]) return;  // a module that is shared at every level would be met exponentially often
  done[index] = true;
  if (call_upkeep(executable, index, "train", {mode})) return;
  const ModuleInfo& module = executable.program().modules[index];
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
