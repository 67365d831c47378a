#pragma once

#include <vector>

#include "runtime/executable.h"

namespace torchscribe {

// Raises AttributeError if there is none of that name.
const Method& get_method(const Program& program, std::string_view name);

// One value for each parameter of the method. A call that does not fit raises the TypeError that Python would.
std::vector<Value> bind_arguments(const Method& method, std::vector<Value> positional, Keywords keywords);

}  // namespace torchscribe
