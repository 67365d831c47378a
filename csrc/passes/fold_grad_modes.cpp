// Where the grad mode is known, answers aten::is_grad_enabled and drops a switch to the mode that is already set.
// Every node still runs in the mode that it ran in before.
#include "passes/grad_modes.h"
#include "passes/pipeline.h"

namespace torchscribe {

bool fold_grad_modes(Function& function, const PassContext& context) {
  GradModes modes(function, context.grad_enabled);
  Substitution substitution(function);
  auto fold = [&](Node& node, bool enabled) {
    Operand present = Operand::literal(enabled);
    if (node.op->intrinsic == Intrinsic::IsGradEnabled) {
      substitution.replace(node.outputs[0], present);
      return true;
    }
    if (node.op->intrinsic != Intrinsic::SetGradEnabled) return false;
    substitution.apply(node.inputs[0]);
    return same_operand(node.inputs[0], present);
  };

  bool changed = false;
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    std::vector<Node>& nodes = function.blocks[id].nodes;
    std::vector<Node> kept;
    for (size_t index = 0; index < nodes.size(); ++index) {
      std::optional<bool> enabled = modes.before(id, index);
      if (!enabled || !fold(nodes[index], *enabled)) kept.push_back(std::move(nodes[index]));
    }
    changed |= kept.size() < nodes.size();
    nodes = std::move(kept);
  }
  if (changed) substitution.apply(function);
  return changed;
}

}  // namespace torchscribe
