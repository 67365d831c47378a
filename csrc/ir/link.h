// Makes the code of one program part of another that calls it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

// The function of that name, and then all that it calls or makes a closure of, however indirectly.
std::vector<const Function*> with_callees(const Program& program, const std::string& function);

// For each function, whether a method other than upkeep may run it.
std::vector<bool> find_everyday_functions(const Program& program);
// For each slot, whether one of those stores to it.
std::vector<bool> find_stored_slots(const Program& program);

// Replaces each ts::call of `prefix` and the name of a method of `inner` with that method's body, so that the passes
// see through it. The functions that those bodies need are added under the same prefix. `slots` gives the index in
// `outer` of each slot that they use. The result has yet to be verified.
void link_program(Program& outer, const Program& inner, const std::string& prefix,
                  const std::map<int64_t, int64_t>& slots);

}  // namespace torchscribe
