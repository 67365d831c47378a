// Writes steps of the present trace as a function of the IR.
#pragma once

#include "autodiff/trace.h"

namespace torchscribe::autodiff {

struct Emission {
  StepIds given;             // the function's first parameters
  StepIds wanted;            // its results, no two of which share memory unless the trace says so
  StepIds checks;            // they run even if no result needs them
  StepId first = 0;          // earlier steps are computed again where they are needed
  bool is_recorded = false;  // autograd will record it
};

struct Emitted {
  Function function;
  Arguments settings;  // its other parameters: sizes and numbers
};

Emitted emit(const Emission& emission);

// `sizes` has a value for each entry of the table, and `inputs` for each number.
Value value_of(const Argument& setting, std::span<const int64_t> sizes, std::span<const Value> inputs);

}  // namespace torchscribe::autodiff
