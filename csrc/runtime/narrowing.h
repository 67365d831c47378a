// Chooses the weights that a frozen program holds narrow, rounds them, and makes its code widen them where it reads
// them.
#pragma once

#include <map>
#include <set>

#include "ir/program.h"
#include "values/narrow_layout.h"

namespace torchscribe {

struct Narrowing {
  Precision precision = Precision::Float32;
  std::set<size_t> spared;  // slots that stay as they are, and so do those that are tied to them
};

// The program's constant slots have been marked. No tensor is written, so they may be another program's.
void narrow_weights(Program& program, const Narrowing& narrowing);

// For each slot that holds a narrow weight, a tuple of its description.
std::map<int64_t, Value> find_narrow_slots(const Program& program);

}  // namespace torchscribe
