// Replaces a node with an equal one that has always run before it, if nothing that it reads was written in between.
//
// A new tensor or container is merged only if nothing could tell one from two. That rules out a tensor that autograd
// records: a backward pass through one of the two frees what it saved, and a pass through the other must still work.
#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "ir/dominance.h"
#include "ir/effects.h"
#include "passes/grad_modes.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

// For each piece of state, a number that stays the same for as long as the state is sure to.
using Versions = std::array<int32_t, std::bit_width(unsigned{Effects::kEverything})>;

size_t combine(size_t seed, size_t value) { return (seed ^ value) * 0x100000001b3 + (seed >> 29); }

size_t hash_constant(const Value& value) {
  if (value.is_integral() || value.is_float()) return value.bits();
  if (value.is_str()) return std::hash<std::string>()(value.as_str());
  if (value.is(Kind::Symbol)) return std::hash<std::string>()(value.as_symbol().name);
  size_t seed = static_cast<size_t>(value.kind());
  if (value.is_sequence()) {
    for (const Value& item : value.as_sequence().items) seed = combine(seed, hash_constant(item));
  }
  return seed;
}

struct Expression {
  const Node* node;
  Versions versions;  // zero for state that the node does not read

  bool operator==(const Expression& other) const {
    return node->op == other.node->op && versions == other.versions &&
           node->outputs.size() == other.node->outputs.size() && same_operands(node->inputs, other.node->inputs);
  }
};

struct HashExpression {
  size_t operator()(const Expression& expression) const {
    size_t seed = std::hash<const Operator*>()(expression.node->op);
    for (int32_t version : expression.versions) seed = combine(seed, version);
    for (const Operand& input : expression.node->inputs) {
      seed = combine(seed, input.is_var() ? input.var() : hash_constant(input.constant()));
    }
    return seed;
  }
};

class Merger {
 public:
  Merger(Function& function, const PassContext& context)
      : function_(function),
        dominators_(function),
        grad_modes_(function, context.grad_enabled),
        exposed_(find_exposed(function)),
        substitution_(function) {}

  bool run() {
    uint8_t ever_written = Effects::kNothing;
    std::vector<BlockId> order;
    for (const Block& block : function_.blocks) {
      for (const Node& node : block.nodes) ever_written |= effects_of(function_, node).writes;
      order.push_back(static_cast<BlockId>(order.size()));
    }
    // In this order, an expression that stops dominating the present block never does again.
    std::ranges::sort(order, {}, [&](BlockId id) { return dominators_.rank(body_of(id)); });

    std::vector<std::vector<Arrival>> arrivals = find_arrivals(function_);
    std::vector<Versions> versions(function_.blocks.size());
    for (BlockId id : order) {
      if (arrivals[id].size() == 1 && !arrivals[id][0].unwinds) {
        versions[id] = versions[arrivals[id][0].source];
      } else {
        advance(versions[id], ever_written);
      }
      merge_within(id, versions[id]);
    }

    size_t merged = 0;
    for (Block& block : function_.blocks) {
      merged += std::erase_if(block.nodes, [&](const Node& node) {
        return !node.outputs.empty() && substitution_.replaces(node.outputs[0]);
      });
    }
    if (merged > 0) substitution_.apply(function_);
    return merged > 0;
  }

 private:
  struct Occurrence {
    const Node* node;
    BlockId block;
  };

  void merge_within(BlockId id, Versions& versions) {
    std::vector<Node>& nodes = function_.blocks[id].nodes;
    for (size_t index = 0; index < nodes.size(); ++index) {
      Node& node = nodes[index];
      for (Operand& input : node.inputs) substitution_.apply(input);
      Effects effects = effects_of(function_, node);
      advance(versions, effects.writes);
      if (effects.writes || node.body || node.outputs.empty() || node.op->intrinsic == Intrinsic::Constant) continue;
      if (effects.fresh && !is_anonymous(node, effects, grad_modes_.before(id, index).value_or(true))) continue;

      Expression expression{&node, versions};
      for (size_t bit = 0; bit < versions.size(); ++bit) {
        if (!(effects.reads >> bit & 1)) expression.versions[bit] = 0;
      }
      Occurrence& first = seen_[expression];
      if (!first.node || !dominators_.dominates(body_of(first.block), body_of(id))) {
        first = {&node, id};
        continue;
      }
      for (size_t output = 0; output < node.outputs.size(); ++output) {
        VarId kept = first.node->outputs[output], dropped = node.outputs[output];
        // Each type holds only where its own variable is used.
        function_.variables[kept].type = function_.variables[kept].type | function_.variables[dropped].type;
        substitution_.replace(dropped, Operand::of(kept));
      }
    }
  }

  bool is_anonymous(const Node& node, const Effects& effects, bool may_record) const {
    if (may_record && (effects.reads & Effects::kModes)) return false;
    return std::ranges::none_of(node.outputs, [&](VarId output) { return exposed_[output]; });
  }

  void advance(Versions& versions, uint8_t written) {
    for (size_t bit = 0; bit < versions.size(); ++bit) {
      if (written >> bit & 1) versions[bit] = ++clock_;
    }
  }

  Function& function_;
  Dominators dominators_;
  GradModes grad_modes_;
  std::vector<bool> exposed_;
  Substitution substitution_;
  std::unordered_map<Expression, Occurrence, HashExpression> seen_;
  int32_t clock_ = 0;
};

}  // namespace

bool merge_common_subexpressions(Function& function, const PassContext& context) {
  return Merger(function, context).run();
}

}  // namespace torchscribe
