// Drops nodes and block parameters whose values never reach a terminator or a node that has to run.
#include <algorithm>

#include "ir/cfg.h"
#include "ir/dominance.h"
#include "ir/effects.h"
#include "passes/pipeline.h"

namespace torchscribe {

bool remove_dead_code(Function& function, const PassContext&) {
  auto must_run = [&](const Node& node) { return !can_drop(effects_of(function, node)); };
  std::vector<bool> dead(function.variables.size(), true);
  std::vector<VarId> pending;
  auto need = [&](const Operand& operand) {
    if (operand.is_constant() || !dead[operand.var()]) return;
    dead[operand.var()] = false;
    pending.push_back(operand.var());
  };

  struct Origin {
    const Node* node = nullptr;
    BlockId block = 0;  // of a parameter
    size_t index = 0;
  };
  std::vector<Origin> origins(function.variables.size());
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    const Block& block = function.blocks[id];
    for (size_t index = 0; index < block.parameters.size(); ++index) {
      origins[block.parameters[index]] = {nullptr, id, index};
    }
    for (const Node& node : block.nodes) {
      for (VarId output : node.outputs) origins[output].node = &node;
      if (must_run(node)) std::ranges::for_each(node.inputs, need);
    }
    std::ranges::for_each(block.terminator.operands, need);
  }
  std::vector<std::vector<Arrival>> arrivals = find_arrivals(function);
  while (!pending.empty()) {
    Origin origin = origins[pending.back()];
    pending.pop_back();
    if (origin.node) {
      std::ranges::for_each(origin.node->inputs, need);
    } else {
      for (const Arrival& arrival : arrivals[origin.block]) need(arrival.edge->arguments[origin.index]);
    }
  }

  size_t dropped = 0;
  for (Block& block : function.blocks) {
    dropped += std::erase_if(block.nodes, [&](const Node& node) {
      return std::ranges::all_of(node.outputs, [&](VarId output) { return dead[output]; }) && !must_run(node);
    });
  }
  return remove_parameters(function, dead) || dropped > 0;
}

}  // namespace torchscribe
