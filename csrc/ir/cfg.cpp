#include "ir/cfg.h"

#include <algorithm>
#include <iterator>

#include "ir/dominance.h"
#include "ir/effects.h"

namespace torchscribe {
namespace {

// Each round is linear, and real programs settle in two or three.
constexpr int kMaxRounds = 8;

bool drop_needless_unwinds(Function& function) {
  bool changed = false;
  for (Block& block : function.blocks) {
    if (!block.unwind || may_raise(function, block)) continue;
    block.unwind.reset();
    changed = true;
  }
  return changed;
}

// The one operand that a parameter gets, not counting itself around a loop.
std::optional<Operand> sole_argument(const std::vector<Arrival>& arrivals, size_t index, VarId parameter,
                                     Substitution& substitution) {
  const Operand* sole = nullptr;
  for (const Arrival& arrival : arrivals) {
    Operand& argument = arrival.edge->arguments[index];
    substitution.apply(argument);
    if (argument.var() == parameter) continue;
    if (sole && !same_operand(*sole, argument)) return std::nullopt;
    sole = &argument;
  }
  return sole ? std::optional(*sole) : std::nullopt;
}

// An operand that arrives on every edge is available on every edge, and so in the block.
bool drop_redundant_parameters(Function& function) {
  std::vector<std::vector<Arrival>> arrivals = find_arrivals(function);
  Substitution substitution(function);
  std::vector<bool> doomed(function.variables.size());
  for (BlockId id = 1; id < std::ssize(function.blocks); ++id) {
    const std::vector<VarId>& parameters = function.blocks[id].parameters;
    for (size_t index = 0; index < parameters.size(); ++index) {
      std::optional<Operand> sole = sole_argument(arrivals[id], index, parameters[index], substitution);
      if (!sole) continue;
      substitution.replace(parameters[index], *sole);
      doomed[parameters[index]] = true;
    }
  }
  if (!remove_parameters(function, doomed)) return false;
  substitution.apply(function);
  return true;
}

// Sends edges past blocks that do nothing but jump on, and turns a branch whose sides agree into a jump.
bool skip_empty_blocks(Function& function) {
  std::vector<int32_t> uses = count_uses(function);
  auto only_forwards = [&](BlockId id) {
    const Block& block = function.blocks[id];
    if (!block.nodes.empty() || block.terminator.kind != Terminator::Kind::Jump) return false;
    const Edge& onward = block.terminator.edges[0];
    return onward.target > id && std::ranges::all_of(block.parameters, [&](VarId parameter) {
             return uses[parameter] == std::ranges::count(onward.arguments, parameter, &Operand::var);
           });
  };
  std::vector<bool> skipped(function.blocks.size());
  for (BlockId id = 0; id < std::ssize(function.blocks); ++id) skipped[id] = only_forwards(id);

  bool changed = false;
  // Last block first, so that an onward edge already leads to the end of its chain.
  for (auto block = function.blocks.rbegin(); block != function.blocks.rend(); ++block) {
    for_each_edge(*block, [&](Edge& edge) {
      if (!skipped[edge.target]) return;
      const Block& empty = function.blocks[edge.target];
      Edge onward = empty.terminator.edges[0];
      for (Operand& argument : onward.arguments) {
        auto parameter = std::ranges::find(empty.parameters, argument.var());
        if (parameter != empty.parameters.end()) argument = edge.arguments[parameter - empty.parameters.begin()];
      }
      edge = std::move(onward);
      changed = true;
    });
    std::vector<Edge>& edges = block->terminator.edges;
    if (edges.size() == 2 && edges[0].target == edges[1].target &&
        same_operands(edges[0].arguments, edges[1].arguments)) {
      block->terminator = {.kind = Terminator::Kind::Jump, .edges = {edges[0]}};
      changed = true;
    }
  }
  return changed;
}

bool same_unwind(const Block& a, const Block& b) {
  if (!a.unwind || !b.unwind) return !a.unwind && !b.unwind;
  return a.unwind->target == b.unwind->target && same_operands(a.unwind->arguments, b.unwind->arguments);
}

// Appends a block to its only predecessor, if an error in either would go the same way with the same values.
bool merge_straight_runs(Function& function) {
  std::vector<int32_t> incoming(function.blocks.size());
  for (const Block& block : function.blocks) for_each_edge(block, [&](const Edge& edge) { ++incoming[edge.target]; });
  bool changed = false;
  for (Block& block : function.blocks) {
    while (block.terminator.kind == Terminator::Kind::Jump) {
      BlockId target = block.terminator.edges[0].target;
      Block& next = function.blocks[target];
      if (incoming[target] != 1 || !next.parameters.empty()) break;
      bool next_is_inert = next.nodes.empty() && next.terminator.kind != Terminator::Kind::Raise && !next.unwind;
      if (block.nodes.empty() && !block.unwind) {
        block.unwind = std::move(next.unwind);
      } else if (!next_is_inert && !same_unwind(block, next)) {
        break;
      }
      std::ranges::move(next.nodes, std::back_inserter(block.nodes));
      block.terminator = std::move(next.terminator);
      next = Block();
      changed = true;
    }
  }
  return changed;
}

template <typename T>
void erase_where_doomed(std::vector<T>& items, const std::vector<VarId>& parameters, const std::vector<bool>& doomed) {
  std::vector<T> kept;
  for (size_t index = 0; index < items.size(); ++index) {
    if (!doomed[parameters[index]]) kept.push_back(std::move(items[index]));
  }
  items = std::move(kept);
}

}  // namespace

bool sort_blocks(Function& function) {
  std::vector<BlockId> order = reverse_postorder(function);
  bool dropped = order.size() < function.blocks.size();
  std::vector<BlockId> renumbered(function.blocks.size());
  std::vector<Block> sorted;
  sorted.reserve(order.size());
  for (BlockId id : order) {
    renumbered[id] = static_cast<BlockId>(sorted.size());
    sorted.push_back(std::move(function.blocks[id]));
  }
  for (Block& block : sorted) for_each_edge(block, [&](Edge& edge) { edge.target = renumbered[edge.target]; });
  function.blocks = std::move(sorted);
  return dropped;
}

bool remove_parameters(Function& function, const std::vector<bool>& doomed) {
  std::vector<std::vector<Arrival>> arrivals = find_arrivals(function);
  auto is_doomed = [&](VarId var) { return doomed[var]; };
  bool changed = false;
  for (BlockId id = 1; id < std::ssize(function.blocks); ++id) {
    std::vector<VarId>& parameters = function.blocks[id].parameters;
    if (std::ranges::none_of(parameters, is_doomed)) continue;
    for (const Arrival& arrival : arrivals[id]) erase_where_doomed(arrival.edge->arguments, parameters, doomed);
    std::erase_if(parameters, is_doomed);
    changed = true;
  }
  return changed;
}

bool tidy_cfg(Function& function) {
  bool changed = sort_blocks(function);
  for (int round = 0; round < kMaxRounds; ++round) {
    bool progress = false;
    for (auto step : {drop_needless_unwinds, drop_redundant_parameters, skip_empty_blocks, merge_straight_runs}) {
      if (!step(function)) continue;
      sort_blocks(function);
      progress = true;
    }
    if (!progress) break;
    changed = true;
  }
  return changed;
}

}  // namespace torchscribe
