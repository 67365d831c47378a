#include "passes/grad_modes.h"

#include "ir/effects.h"

namespace torchscribe {

GradModes::GradModes(const Function& function, std::optional<bool> on_entry) : saved_(function.variables.size()) {
  for (const Block& block : function.blocks) before_.emplace_back(block.nodes.size() + 1, kUnreached);
  before_[0][0] = !on_entry ? kEither : *on_entry ? kOn : kOff;
  for (bool changed = true; changed;) {
    changed = false;
    for (BlockId id = 0; id < std::ssize(function.blocks); ++id) changed |= flow_through(function, id);
  }
}

std::optional<bool> GradModes::before(BlockId block, size_t node) const {
  Mode mode = before_[block][node];
  return mode == kOn || mode == kOff ? std::optional(mode == kOn) : std::nullopt;
}

bool GradModes::widen(Mode& mode, Mode more) {
  Mode old = std::exchange(mode, static_cast<Mode>(mode | more));
  return old != mode;
}

bool GradModes::flow_through(const Function& function, BlockId id) {
  const Block& block = function.blocks[id];
  Mode mode = before_[id][0], anywhere = mode;
  if (mode == kUnreached) return false;
  bool changed = false;
  for (size_t index = 0; index < block.nodes.size(); ++index) {
    const Node& node = block.nodes[index];
    if (node.op->intrinsic == Intrinsic::IsGradEnabled) {
      changed |= widen(saved_[node.outputs[0]], mode);
    } else if (effects_of(function, node).writes & Effects::kModes) {
      mode = kEither;
      if (node.op->intrinsic == Intrinsic::SetGradEnabled) {
        const Operand& setting = node.inputs[0];
        if (setting.constant().is_bool()) mode = setting.constant().as_bool() ? kOn : kOff;
        if (setting.is_var() && saved_[setting.var()] != kUnreached) mode = saved_[setting.var()];
      }
    }
    before_[id][index + 1] = mode;
    widen(anywhere, mode);
  }
  for (const Edge& edge : block.terminator.edges) changed |= widen(before_[edge.target][0], mode);
  if (block.unwind) changed |= widen(before_[block.unwind->target][0], anywhere);
  return changed;
}

}  // namespace torchscribe
