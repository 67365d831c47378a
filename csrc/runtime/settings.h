// The settings of PyTorch's that a program reads when it is called. `torchscribe/_settings.py` lists their names.
#pragma once

#include <string>
#include <string_view>

#include "passes/pipeline.h"

namespace torchscribe::settings {

// One that only Python can tell has the value that was last published, or else `compiled`.
Value read(std::string_view name, const Value& compiled);
bool needs_python(std::string_view name);
void publish(const std::string& name, Value value);

// Those that the function reads and does not switch, each with the value that it was compiled under.
std::vector<Setting> find_steady(const Function& function);

// Sets this thread's default device, which may be None, and gives the old one.
Value swap_default_device(const Value& device);
Value enter_default_device(const Value& device);  // gives a handle for modes::leave()

}  // namespace torchscribe::settings
