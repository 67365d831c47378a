// Stand-ins for operators that another version of a loaded library has.
// A program may name one on a path that it never takes, so only reaching it is an error.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/operator.h"

namespace torchscribe {

// Whether the namespace of this operator belongs to a library, other than aten, that is loaded.
bool is_library_loaded(std::string_view name);

// It is dispatched, has every effect, and prints as it was written. Thread-safe. Throws IrError past a limit.
const Operator& missing_operator(std::string_view name, std::span<const std::string> arguments, size_t outputs);
bool is_missing(const Operator& op);

}  // namespace torchscribe
