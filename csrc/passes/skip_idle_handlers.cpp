// Drops the way to a handler that only raises again, so that the blocks around it can join.
#include "ir/cfg.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

// The block that raises again the error that `handler` caught, if nothing else happens on the way. Else null.
const Block* find_reraise(const Function& function, const Block& handler, const std::vector<int32_t>& uses) {
  if (!handler.parameters.empty() || handler.nodes.size() != 1 || handler.nodes[0].op->intrinsic != Intrinsic::Caught) {
    return nullptr;
  }
  VarId error = handler.nodes[0].outputs[0];
  for (const Block* block = &handler; uses[error] == 1;) {
    const Terminator& terminator = block->terminator;
    if (terminator.kind == Terminator::Kind::Raise) return terminator.operands[0].var() == error ? block : nullptr;
    if (terminator.kind != Terminator::Kind::Jump) return nullptr;
    const Edge& edge = terminator.edges[0];
    const Block* next = &function.blocks[edge.target];
    if (next <= block || !next->nodes.empty() || edge.arguments.size() > 1) return nullptr;
    if (!edge.arguments.empty()) {
      if (edge.arguments[0].var() != error) return nullptr;
      error = next->parameters[0];
    }
    block = next;
  }
  return nullptr;
}

}  // namespace

// A `finally` or `with` whose clean-up has folded away leaves such a handler.
bool skip_idle_handlers(Function& function, const PassContext&) {
  sort_blocks(function);
  std::vector<int32_t> uses = count_uses(function);
  bool changed = false;
  // Last block first, so that an outer handler has been skipped before the inner ones ask where it leads.
  for (auto block = function.blocks.rbegin(); block != function.blocks.rend(); ++block) {
    if (!block->unwind) continue;
    const Block* reraise = find_reraise(function, function.blocks[block->unwind->target], uses);
    if (!reraise) continue;
    block->unwind = reraise->unwind;
    changed = true;
  }
  if (changed) sort_blocks(function);
  return changed;
}

}  // namespace torchscribe
