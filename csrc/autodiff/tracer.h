// Runs the body of a region on symbols, for inputs of known dtypes and ranks.
#pragma once

#include "autodiff/steps.h"

namespace torchscribe::autodiff {

Part part_of(const Function& function, const Node& node);
// The operator that computes a new tensor with what this one would write into its first argument, or null.
const Operator* out_of_place(const Operator& op);

// All that a trace may depend on, besides its table of sizes, whose leaves go to `leaves`. False if some input is of a
// kind that no trace takes.
bool describe(std::span<const Value> inputs, Integers& key, Integers& leaves);

struct Traversal {
  Arguments outputs;
  StepIds checks;          // they have to run even if nothing reads them, as they may raise
  StepIds differentiated;  // the inputs that `autograd.grad` is asked about
  StepIds reached;         // the inputs that its outputs follow from
  // Autocast keeps its casts of weights. Those of these inputs follow the region's own.
  std::vector<int32_t> cached_casts;
};

// Writes the present trace. Throws Unfusable. `autocast` is the dtype of products, if autocast is on.
Traversal trace_region(const Region& region, std::span<const Value> inputs, std::optional<c10::ScalarType> autocast);

}  // namespace torchscribe::autodiff
