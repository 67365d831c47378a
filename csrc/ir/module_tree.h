// The state of a program by its dotted names, such as "layers.0.weight".
#pragma once

#include <string_view>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

// The attributes of every module, each named by its path, in the order of state_dict(). A shared module comes once.
std::vector<ModuleInfo::Attribute> list_attributes(const Program& program);

// Null if there is no such module. The root's path is empty.
const ModuleInfo* find_module(const Program& program, std::string_view path);

// Whether a slot's attribute does not exist yet, or has been deleted.
inline bool is_absent(const Value& value) { return value.is(Kind::Symbol) && value.as_symbol().name == "#absent"; }

}  // namespace torchscribe
