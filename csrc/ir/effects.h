// The one effect analysis. A pass asks here before it drops, merges or moves a node.
//
// All tensors count as one piece of state, and so do all containers: any two of them may alias.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// The effects of the node's operator, narrowed by the types and constants of its operands.
Effects effects_of(const Function& function, const Node& node);

// Whether the block's unwind edge can be taken.
bool may_raise(const Function& function, const Block& block);

// Whether a node with no used result may be dropped. One that may raise stays: it may be there as a check.
bool can_drop(const Effects& effects);

// Whether two neighbouring nodes of one block, neither of which uses a result of the other, may swap places.
bool can_reorder(const Effects& a, const Effects& b);

// For each variable, whether the program or its caller could tell its value from an equal copy: it may be written,
// returned, stored or compared by identity, directly or through an alias. Always false for numbers and strings.
std::vector<bool> find_exposed(const Function& function);
// The same, where `use_of(node, input)` says what becomes of an operand.
std::vector<bool> find_exposed(const Function& function,
                               const std::function<Effects::Operands(const Node&, size_t)>& use_of);

}  // namespace torchscribe
