// Runs nodes at compile time, for constant folding and jump threading.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// The results of `op` on `inputs`, if those are all constants and the results are small constants that depend on
// nothing else. An operator that raises gives nullopt: it must raise when the program runs.
std::optional<std::vector<Value>> evaluate(const Operator& op, std::span<const Operand> inputs, size_t outputs);

// The index of the edge that a branch takes, if its condition is a constant.
inline std::optional<size_t> side_taken(const Operand& condition) {
  if (!condition.constant().is_bool()) return std::nullopt;
  return condition.constant().as_bool() ? 0 : 1;
}

}  // namespace torchscribe
