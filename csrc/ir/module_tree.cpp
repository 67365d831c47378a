#include "ir/module_tree.h"

#include <algorithm>

namespace torchscribe {

std::vector<ModuleInfo::Attribute> list_attributes(const Program& program) {
  std::vector<ModuleInfo::Attribute> attributes;
  std::vector<bool> seen(program.modules.size());
  std::vector<std::pair<int32_t, std::string>> pending;
  if (!program.modules.empty()) pending.emplace_back(0, "");
  while (!pending.empty()) {
    const auto [index, prefix] = pending.back();
    pending.pop_back();
    if (seen[index]) continue;
    seen[index] = true;
    const ModuleInfo& module = program.modules[index];
    for (const auto& [name, role, slot] : module.attributes) attributes.push_back({prefix + name, role, slot});
    for (auto child = module.children.rbegin(); child != module.children.rend(); ++child) {
      pending.emplace_back(child->module, prefix + child->name + ".");
    }
  }
  return attributes;
}

const ModuleInfo* find_module(const Program& program, std::string_view path) {
  const ModuleInfo* module = program.modules.empty() ? nullptr : &program.modules[0];
  while (module && !path.empty()) {
    const std::string_view name = path.substr(0, path.find('.'));
    const auto child = std::ranges::find(module->children, name, &ModuleInfo::Child::name);
    module = child == module->children.end() ? nullptr : &program.modules[child->module];
    path.remove_prefix(std::min(name.size() + 1, path.size()));
  }
  return module;
}

}  // namespace torchscribe
