#pragma once

#include "ir/graph.h"

namespace torchscribe {

// Puts a function into SSA form. Beforehand a variable may be defined many times, by nodes or as a parameter, and
// reads as None on a path that has not defined it. A bool reads as False, since the frontend may branch on it to build
// an object that this path never uses. A block gains a parameter only where a later read needs one. The entry must
// reach every block.
void construct_ssa(Function& function);

}  // namespace torchscribe
