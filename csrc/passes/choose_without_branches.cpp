#include "ir/cfg.h"
#include "passes/pipeline.h"

namespace torchscribe {

// A branch whose sides differ only in their arguments becomes py::choose nodes and a jump.
bool choose_without_branches(Function& function, const PassContext&) {
  bool changed = false;
  for (Block& block : function.blocks) {
    Terminator& terminator = block.terminator;
    if (terminator.kind != Terminator::Kind::Branch || terminator.edges[0].target != terminator.edges[1].target)
      continue;
    Edge edge = terminator.edges[0];
    for (size_t index = 0; index < edge.arguments.size(); ++index) {
      const Operand &first = terminator.edges[0].arguments[index], &second = terminator.edges[1].arguments[index];
      if (same_operand(first, second)) continue;
      const Variable& parameter = function.variables[function.blocks[edge.target].parameters[index]];
      VarId chosen = function.add_variable({parameter.type, parameter.hint});
      block.nodes.push_back(
          {&get_operator("py::choose"), {terminator.operands[0], first, second}, {chosen}, terminator.location});
      edge.arguments[index] = Operand::of(chosen);
    }
    terminator = {.kind = Terminator::Kind::Jump, .edges = {std::move(edge)}};
    changed = true;
  }
  if (changed) tidy_cfg(function);
  return changed;
}

}  // namespace torchscribe
