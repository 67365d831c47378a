#include "runtime/liveness.h"

namespace torchscribe {

Liveness find_liveness(const Function& function, const std::vector<bool>& tracked) {
  const size_t variables = function.variables.size(), blocks = function.blocks.size();
  Liveness liveness{std::vector<std::vector<VarId>>(blocks), std::vector<bool>(variables)};
  std::vector<BlockId> home(variables);
  std::vector<std::vector<BlockId>> predecessors(blocks), users(variables);
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    const Block& block = function.blocks[id];
    for (VarId parameter : block.parameters) home[parameter] = id;
    for (const Node& node : block.nodes) {
      for (VarId output : node.outputs) {
        home[output] = id;
        liveness.local[output] = true;
      }
    }
    for_each_edge(block, [&](const Edge& edge) { predecessors[edge.target].push_back(id); });
  }
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    for_each_operand(function.blocks[id], [&](const Operand& operand) {
      if (operand.is_constant() || home[operand.var()] == id) return;
      liveness.local[operand.var()] = false;
      if (tracked[operand.var()]) users[operand.var()].push_back(id);
    });
  }

  // In SSA form a variable is live on every path back from a use to its one definition.
  for (VarId var = 0; var < std::ssize(users); ++var) {
    for (std::vector<BlockId>& pending = users[var]; !pending.empty();) {
      BlockId id = pending.back();
      pending.pop_back();
      std::vector<VarId>& live = liveness.live_in[id];
      if (id == home[var] || (!live.empty() && live.back() == var)) continue;
      live.push_back(var);
      pending.insert(pending.end(), predecessors[id].begin(), predecessors[id].end());
    }
  }
  return liveness;
}

}  // namespace torchscribe
