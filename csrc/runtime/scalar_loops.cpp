#include "runtime/scalar_loops.h"

#include <algorithm>

namespace torchscribe {
namespace {

// The C compiler's time grows faster than the code.
constexpr size_t kMaxNodes = 1000;

bool is_scalar_work(const Function& function, const Node& node) {
  constexpr Type kNumbers = Type::of(Kind::Bool, Kind::Int, Kind::Float);
  const Operator& op = *node.op;
  if (!op.primitive || op.outputs == Operator::kAny) return is_poll(node);
  if (op.name == "py::setitem" || op.name == "list::append" || op.name == "py::getitem" || op.name == "py::choose")
    return true;
  return !op.effects.writes && (node.outputs.empty() || function.variables[node.outputs[0]].type.overlaps(kNumbers));
}

using Definitions = std::vector<const Node*>;  // by variable

bool is_increment_of(VarId counter, const Operand& operand, const Definitions& definitions) {
  const Node* node = operand.is_var() ? definitions[operand.var()] : nullptr;
  if (!node || node->op->name != "py::add" || node->inputs[0].var() != counter) return false;
  const Value& step = node->inputs[1].constant();
  return step.is_int() && step.as_int() > 0;
}

bool is_counted(const Function& function, BlockId head, const std::vector<BlockId>& sources,
                const Definitions& definitions) {
  const std::vector<VarId>& parameters = function.blocks[head].parameters;
  const std::vector<Node>& nodes = function.blocks[head].nodes;
  const auto test = std::ranges::find_if_not(nodes, is_poll);
  if (test == nodes.end() || test->op->name != "py::lt") return false;
  const auto counter = std::ranges::find(parameters, test->inputs[0].var());
  if (counter == parameters.end() || std::ranges::count(parameters, test->inputs[1].var())) return false;
  return std::ranges::all_of(sources, [&](BlockId source) {
    return source < head ||
           std::ranges::all_of(
               function.blocks[source].terminator.edges,
               [&](const Edge& edge) {
                 return edge.target != head ||
                        is_increment_of(*counter, edge.arguments[counter - parameters.begin()], definitions);
               });
  });
}

}  // namespace

std::vector<LoopMember> find_scalar_loops(const Function& function) {
  BlockId count = static_cast<BlockId>(function.blocks.size());
  std::vector<std::vector<BlockId>> sources(count);
  Definitions definitions(function.variables.size());
  std::vector<LoopMember> members(count);
  for (BlockId id = 0; id < count; ++id) {
    for (const Node& node : function.blocks[id].nodes) {
      for (VarId output : node.outputs) definitions[output] = &node;
    }
    for (const Edge& edge : function.blocks[id].terminator.edges) sources[edge.target].push_back(id);
    for_each_edge(function.blocks[id],
                  [&](const Edge& edge) { members[edge.target].heads_a_loop |= edge.target <= id; });
  }
  std::vector<BlockId> visited_for(count, -1);
  int32_t loops = 0;
  for (BlockId head = 0; head < count; ++head) {
    std::vector<BlockId> pending, body{head};
    std::ranges::copy_if(sources[head], std::back_inserter(pending), [&](BlockId source) { return source >= head; });
    members[head].is_counted = !pending.empty() && is_counted(function, head, sources[head], definitions);
    if (pending.empty() || members[head].loop >= 0) continue;
    visited_for[head] = head;
    while (!pending.empty()) {
      BlockId id = pending.back();
      pending.pop_back();
      if (id < head || std::exchange(visited_for[id], head) == head) continue;
      body.push_back(id);
      pending.insert(pending.end(), sources[id].begin(), sources[id].end());
    }
    size_t nodes = 0;
    bool qualifies = std::ranges::all_of(body, [&](BlockId id) {
      const std::vector<Node>& work = function.blocks[id].nodes;
      nodes += work.size() + 1;
      return members[id].loop < 0 && nodes <= kMaxNodes &&
             std::ranges::all_of(work, [&](const Node& node) { return is_scalar_work(function, node); });
    });
    if (!qualifies) continue;
    for (BlockId id : body) members[id].loop = loops;
    members[head].is_entry = true;
    ++loops;
  }
  return members;
}

}  // namespace torchscribe
