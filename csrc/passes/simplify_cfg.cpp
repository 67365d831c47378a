// Tidies the control flow, and threads jumps: an edge whose constant arguments decide the branches after it goes
// straight to where they lead. The blocks that it skips hold only nodes that fold, so no effect is lost.
#include <algorithm>
#include <map>

#include "ir/cfg.h"
#include "ir/ssa.h"
#include "passes/evaluate.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

// Bounds the work for one edge. A longer chain of tests is finished in later rounds.
constexpr int kMaxSkippedBlocks = 64;

// What the skipped blocks would have defined, in terms of the values at the start of the edge.
using Bindings = std::map<VarId, Operand>;

std::vector<Operand> resolve(std::vector<Operand> operands, const Bindings& bindings) {
  for (Operand& operand : operands) {
    if (auto bound = bindings.find(operand.var()); bound != bindings.end()) operand = bound->second;
  }
  return operands;
}

// Runs the target of `edge` at compile time. Gives the edge by which it leaves, or null if that is not decided.
const Edge* step(const Function& function, const Edge& edge, Bindings& bindings) {
  const Block& block = function.blocks[edge.target];
  std::vector<Operand> arguments = resolve(edge.arguments, bindings);
  for (size_t index = 0; index < arguments.size(); ++index) bindings[block.parameters[index]] = arguments[index];
  for (const Node& node : block.nodes) {
    auto results = evaluate(*node.op, resolve(node.inputs, bindings), node.outputs.size());
    if (!results) return nullptr;
    for (size_t index = 0; index < results->size(); ++index) {
      bindings[node.outputs[index]] = Operand::literal((*results)[index]);
    }
  }
  const Terminator& terminator = block.terminator;
  if (terminator.kind == Terminator::Kind::Jump) return &terminator.edges[0];
  if (terminator.kind != Terminator::Kind::Branch) return nullptr;
  std::optional<size_t> side = side_taken(resolve(terminator.operands, bindings)[0]);
  return side ? &terminator.edges[*side] : nullptr;
}

struct Shortcut {
  Edge* edge;
  Bindings bindings;
  Edge onward;
};

std::optional<Shortcut> find_shortcut(const Function& function, Edge& start, const std::vector<bool>& heads_a_loop) {
  std::optional<Shortcut> shortcut;
  Bindings bindings;
  const Edge* edge = &start;
  // Skipping the head of a loop would peel it, or give it a second entry.
  for (int skipped = 0; skipped < kMaxSkippedBlocks && !heads_a_loop[edge->target]; ++skipped) {
    bool branches = function.blocks[edge->target].terminator.kind == Terminator::Kind::Branch;
    edge = step(function, *edge, bindings);
    if (!edge) break;
    if (branches) shortcut = Shortcut{&start, bindings, *edge};
  }
  return shortcut;
}

bool thread_jumps(Function& function) {
  std::vector<bool> heads_a_loop(function.blocks.size());
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
    for_each_edge(function.blocks[id], [&](const Edge& edge) {
      if (edge.target <= id) heads_a_loop[edge.target] = true;
    });
  }
  std::vector<Shortcut> shortcuts;
  for (Block& block : function.blocks) {
    for_each_edge(block, [&](Edge& edge) {
      if (std::ranges::none_of(edge.arguments, &Operand::is_constant)) return;
      if (auto shortcut = find_shortcut(function, edge, heads_a_loop)) shortcuts.push_back(std::move(*shortcut));
    });
  }
  if (shortcuts.empty()) return false;

  // A new block defines the skipped variables a second time, for the code after them. SSA is then built again.
  std::vector<Block> bridges;
  for (Shortcut& shortcut : shortcuts) {
    *shortcut.edge = Edge{static_cast<BlockId>(function.blocks.size() + bridges.size())};
    Block& bridge = bridges.emplace_back();
    bridge.terminator = {.kind = Terminator::Kind::Jump, .edges = {std::move(shortcut.onward)}};
    for (auto& [var, value] : shortcut.bindings) {
      bridge.parameters.push_back(var);
      shortcut.edge->arguments.push_back(std::move(value));
    }
  }
  for (Block& bridge : bridges) function.blocks.push_back(std::move(bridge));
  sort_blocks(function);
  construct_ssa(function);
  return true;
}

}  // namespace

bool simplify_cfg(Function& function, const PassContext&) {
  bool changed = tidy_cfg(function);
  if (!thread_jumps(function)) return changed;
  tidy_cfg(function);
  return true;
}

}  // namespace torchscribe
