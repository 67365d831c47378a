// Replaces nodes, parameters and branches that constants decide. One sweep in block order follows a whole chain of
// them, because edges that cannot be taken do not count at a join. No surviving node changes order.
#include <algorithm>

#include "ir/cfg.h"
#include "passes/evaluate.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

std::optional<std::vector<Value>> constant_results(const Node& node, const PassContext& context) {
  if (node.op->intrinsic == Intrinsic::Setting && node.inputs[0].constant().is_str()) {
    const auto known = std::ranges::find(context.settings, node.inputs[0].constant().as_str(), &Setting::name);
    if (known != context.settings.end()) return std::vector{known->value};
  }
  if (node.op->intrinsic != Intrinsic::StateGet) return evaluate(*node.op, node.inputs, node.outputs.size());
  const Slot& slot = context.slots[node.inputs[0].constant().as_int()];
  if (slot.constant && is_constant(slot.value)) return std::vector{slot.value};
  return std::nullopt;
}

class Folder {
 public:
  Folder(Function& function, const PassContext& context)
      : function_(function),
        context_(context),
        substitution_(function),
        folded_(function.variables.size()),
        arrivals_(function.blocks.size()) {}

  bool run() {
    // An edge that closes a loop is seen before its block is, so it has to count as taken.
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) {
      for_each_edge(function_.blocks[id], [&](const Edge& edge) {
        if (edge.target <= id) arrivals_[edge.target].push_back(&edge);
      });
    }
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) {
      if (id == 0 || !arrivals_[id].empty()) fold_block(id);
    }
    if (!changed_) return false;
    substitution_.apply(function_);
    remove_parameters(function_, folded_);
    sort_blocks(function_);
    return true;
  }

 private:
  void fold_block(BlockId id) {
    Block& block = function_.blocks[id];
    if (id != 0) fold_parameters(block, arrivals_[id]);
    std::vector<Node> kept;
    for (Node& node : block.nodes) {
      if (!fold_node(node)) kept.push_back(std::move(node));
    }
    block.nodes = std::move(kept);
    fold_branch(block.terminator);
    for_each_edge(block, [&](const Edge& edge) {
      if (edge.target > id) arrivals_[edge.target].push_back(&edge);
    });
  }

  void fold_parameters(const Block& block, const std::vector<const Edge*>& arrivals) {
    for (size_t index = 0; index < block.parameters.size(); ++index) {
      std::optional<Operand> constant;
      for (const Edge* edge : arrivals) {
        Operand argument = edge->arguments[index];
        substitution_.apply(argument);
        if (argument.var() == block.parameters[index]) continue;
        if (argument.is_var() || (constant && !same_operand(*constant, argument))) {
          constant.reset();
          break;
        }
        constant = argument;
      }
      if (constant) replace(block.parameters[index], constant->constant());
    }
  }

  bool fold_node(Node& node) {
    for (Operand& input : node.inputs) substitution_.apply(input);
    std::optional<std::vector<Value>> results = constant_results(node, context_);
    if (!results) return false;
    for (size_t index = 0; index < node.outputs.size(); ++index) replace(node.outputs[index], (*results)[index]);
    return changed_ = true;
  }

  void fold_branch(Terminator& terminator) {
    if (terminator.kind != Terminator::Kind::Branch) return;
    substitution_.apply(terminator.operands[0]);
    std::optional<size_t> side = side_taken(terminator.operands[0]);
    if (!side) return;
    terminator = {.kind = Terminator::Kind::Jump, .edges = {terminator.edges[*side]}};
    changed_ = true;
  }

  void replace(VarId var, const Value& constant) {
    substitution_.replace(var, Operand::literal(constant));
    folded_[var] = changed_ = true;
  }

  Function& function_;
  const PassContext& context_;
  Substitution substitution_;
  std::vector<bool> folded_;
  std::vector<std::vector<const Edge*>> arrivals_;  // the edges that may be taken; read once, on reaching the block
  bool changed_ = false;
};

}  // namespace

bool fold_constants(Function& function, const PassContext& context) {
  sort_blocks(function);
  return Folder(function, context).run();
}

}  // namespace torchscribe
