// Appends a backward pass to the present trace.
#pragma once

#include "autodiff/trace.h"

namespace torchscribe::autodiff {

struct Seed {
  StepId output;
  Traced gradient;
};

struct Gradients {
  std::vector<Traced> of_inputs;  // undefined for one that no seed reaches
  StepIds ran;                    // the steps whose derivatives it took
};

// It passes only through `within`, which is in ascending order.
Gradients differentiate(std::span<const Seed> seeds, const StepIds& inputs, const StepIds& within);

// A value that a derivative reads, and that eager would have saved.
struct Need {
  StepId value;
  bool in_memory;  // a product reads it, so that no kernel can compute it on the way
};

// What the derivatives of a step read. Throws Unfusable if it has none, or if the region has overwritten one of those.
std::vector<Need> needs_of(StepId step);

// Whether a second backward pass through the step raises in eager, which also saves a factor that is a number.
bool is_used_up(StepId step, std::span<const Need> needs);

// Marks all that is tracked and that the marked steps follow from, down to those at which it `stops`.
void mark_ancestors(std::vector<bool>& marked, const std::vector<bool>& stops);

}  // namespace torchscribe::autodiff
