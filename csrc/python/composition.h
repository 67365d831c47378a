// Programs that are made from others: copies, and those that call one.
#pragma once

#include <map>
#include <set>

#include "python/program.h"

namespace torchscribe::python {

// A program with containers of its own. Each tensor of its state is `tensors(tensor)`, called once for each, in an
// order that saving and loading keep. Unless `objects` is None, it does the same for objects that are held by identity.
std::shared_ptr<BoundProgram> copy_program(BoundProgram& original, const py::function& tensors,
                                           const py::object& objects);

bool calls_python(const BoundProgram& program);

// The slots that a method may read, and those that it may store to.
std::pair<std::set<int64_t>, std::set<int64_t>> slots_used(const BoundProgram& program, const std::string& method);

// As link_program(). The slots also get the inner program's present state, with its tensors shared, and those that are
// constant there stay so unless `outer` stores to them.
void link_with_state(Program& outer, BoundProgram& inner, const std::string& prefix,
                     const std::map<int64_t, int64_t>& slots);

}  // namespace torchscribe::python
