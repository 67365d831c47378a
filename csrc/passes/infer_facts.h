// Carries facts from a function's arguments and slots through its graph.
#pragma once

#include <vector>

#include "passes/facts.h"
#include "passes/pipeline.h"

namespace torchscribe {

struct Inference {
  std::vector<Fact> facts;                 // by variable
  std::vector<bool> reached;               // by block; the other members say nothing of the rest
  std::vector<std::vector<bool>> idle;     // by block and node, as in Outcome
  std::vector<std::optional<bool>> sides;  // by block: the condition of its branch, if that is decided
};

// The blocks must be sorted, and the context must have a signature.
Inference infer_facts(const Function& function, const PassContext& context);

}  // namespace torchscribe
