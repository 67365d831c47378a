#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// Works out, for each node, whether grad mode is on, off or unknown when it runs.
class GradModes {
 public:
  GradModes(const Function& function, std::optional<bool> on_entry);

  std::optional<bool> before(BlockId block, size_t node) const;

 private:
  // A set of possibilities.
  enum Mode : uint8_t { kUnreached = 0, kOff = 1, kOn = 2, kEither = kOff | kOn };

  static bool widen(Mode& mode, Mode more);
  bool flow_through(const Function& function, BlockId id);

  std::vector<std::vector<Mode>> before_;  // by block, then by node; the terminator comes last
  std::vector<Mode> saved_;                // by variable: what aten::is_grad_enabled put in it
};

}  // namespace torchscribe
