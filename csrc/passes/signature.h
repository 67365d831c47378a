// All that one specialisation of a function may assume on entry, apart from the grad mode.
#pragma once

#include <optional>
#include <vector>

#include "passes/facts.h"

namespace torchscribe {

struct Signature {
  std::vector<Fact> arguments;
  std::vector<std::optional<Fact>> slots;  // by slot, for those that the function reads and the program never stores to
  bool inference_mode = false;
  bool autocast = false;  // on any device
  c10::ScalarType default_dtype{};
  bool may_require_grad = true;  // an argument or a weight
};

}  // namespace torchscribe
