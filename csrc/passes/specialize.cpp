// Rewrites a function by what its signature implies: tests of type, rank, dtype, device and mode become constants, a
// conversion that changes nothing goes, and each size is read once, from the tensor that first had it.
#include <algorithm>
#include <map>

#include "ir/cfg.h"
#include "ir/dominance.h"
#include "passes/infer_facts.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

class Specializer {
 public:
  Specializer(Function& function, Inference inference)
      : function_(function),
        known_(std::move(inference)),
        dominators_(function),
        homes_(function.variables.size()),
        replacements_(function.variables.size()) {}

  void run() {
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) {
      for (VarId var : function_.blocks[id].parameters) homes_[var] = id;
      for (const Node& node : function_.blocks[id].nodes) {
        for (VarId var : node.outputs) homes_[var] = id;
      }
    }
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) {
      if (known_.reached[id]) rewrite(id);
    }
    for_each_operand(function_, [&](Operand& operand) {
      if (operand.is_var() && operand.var() < std::ssize(replacements_) && replacements_[operand.var()]) {
        operand = *replacements_[operand.var()];
      }
    });
    drop_unused();
    add_size_readers();
    sort_blocks(function_);
  }

 private:
  bool is_available(VarId var, BlockId at) const { return dominators_.dominates(body_of(homes_[var]), body_of(at)); }

  // Something else than `self` that holds the value in block `at`.
  std::optional<Operand> stand_in(const Fact& fact, VarId self, BlockId at) {
    if (fact.constant) return Operand::literal(*fact.constant);
    if (is_symbol(fact.size) && is_available(owner_of(fact.size), at)) {
      auto [reader, is_new] = readers_.try_emplace(fact.size);
      if (is_new)
        reader->second =
            function_.add_variable({Type::of(Kind::Int), self == kNoVar ? "" : function_.variables[self].hint});
      return Operand::of(reader->second);
    }
    if (fact.var == kNoVar || fact.var == self || !is_available(fact.var, at)) return std::nullopt;
    return replacements_[fact.var].value_or(Operand::of(fact.var));
  }

  void annotate(VarId var) {
    const Fact& fact = known_.facts[var];
    Variable& variable = function_.variables[var];
    if (fact.kinds.within(variable.type)) variable.type = fact.kinds;
    variable.facts = {};
    if (!fact.plain || !fact.kinds.is(Kind::Tensor)) return;
    variable.facts = {fact.dtype, fact.device, fact.sizes};
    if (fact.sizes) std::ranges::replace_if(*variable.facts.sizes, is_symbol, kUnknownSize);
  }

  // A tuple that is cut or joined from others is made at once from its items, which leaves those others unused.
  void build_directly(Node& node, BlockId id) {
    static const Operator& make_tuple = get_operator("py::make_tuple");
    const Fact& fact = known_.facts[node.outputs[0]];
    if (node.op == &make_tuple || !node.op->primitive || !fact.kinds.is(Kind::Tuple) || !fact.items ||
        fact.is_size != false)
      return;
    std::vector<Operand> items;
    for (const Fact& item : *fact.items) {
      std::optional<Operand> operand = stand_in(item, kNoVar, id);
      if (!operand) return;
      items.push_back(*operand);
    }
    node.op = &make_tuple;
    node.inputs = std::move(items);
  }

  void rewrite(BlockId id) {
    Block& block = function_.blocks[id];
    for (VarId var : block.parameters) {
      annotate(var);
      if (const std::optional<Value>& constant = known_.facts[var].constant)
        replacements_[var] = Operand::literal(*constant);
    }
    for (size_t index = 0; index < block.nodes.size(); ++index) {
      Node& node = block.nodes[index];
      for (VarId var : node.outputs) annotate(var);
      if (!known_.idle[id][index]) continue;
      for (VarId var : node.outputs) replacements_[var] = stand_in(known_.facts[var], var, id);
      if (node.outputs.size() == 1 && !replacements_[node.outputs[0]]) build_directly(node, id);
    }
    if (std::optional<bool> side = known_.sides[id]) {
      block.terminator = {.kind = Terminator::Kind::Jump, .edges = {block.terminator.edges[!*side]}};
    }
  }

  void drop_unused() {
    uses_ = count_uses(function_);
    for (auto [size, reader] : readers_) uses_[owner_of(size)] += uses_[reader] > 0;
    for (BlockId id = static_cast<BlockId>(function_.blocks.size()); id-- > 0;) {
      if (!known_.reached[id]) continue;
      std::vector<Node>& nodes = function_.blocks[id].nodes;
      for (size_t index = nodes.size(); index-- > 0;) {
        Node& node = nodes[index];
        if (!known_.idle[id][index] || std::ranges::any_of(node.outputs, [&](VarId var) { return uses_[var] > 0; }))
          continue;
        for (const Operand& input : node.inputs) {
          if (input.is_var()) --uses_[input.var()];
        }
        node.op = nullptr;
      }
    }
  }

  // Each goes right after the definition of its tensor, where it keeps nothing alive.
  void add_size_readers() {
    for (Block& block : function_.blocks) {
      std::vector<Node> nodes;
      auto read_sizes_of = [&](VarId tensor, LocationId location) {
        auto end = readers_.upper_bound(symbol_of(tensor, 0));
        for (auto reader = readers_.upper_bound(symbol_of(tensor + 1, 0)); reader != end; ++reader) {
          if (uses_[reader->second] == 0) continue;
          Operand dim = Operand::literal(dim_of(reader->first));
          nodes.push_back({&get_operator("tensor::size"), {Operand::of(tensor), dim}, {reader->second}, location});
        }
      };
      for (VarId var : block.parameters) read_sizes_of(var, kNoLocation);
      for (Node& node : block.nodes) {
        if (!node.op) continue;
        nodes.push_back(node);
        for (VarId var : node.outputs) read_sizes_of(var, node.location);
      }
      block.nodes = std::move(nodes);
    }
  }

  Function& function_;
  Inference known_;
  Dominators dominators_;
  std::vector<BlockId> homes_;  // by variable
  std::vector<std::optional<Operand>> replacements_;
  std::map<Size, VarId> readers_;  // the variable that holds each named size
  std::vector<int32_t> uses_;
};

size_t weight_of(const Function& function) {
  size_t weight = 0;
  for (const Block& block : function.blocks) {
    weight += block.nodes.size() + block.terminator.edges.size();
    for_each_operand(block, [&](const Operand& operand) { weight += operand.is_var(); });
  }
  return weight;
}

}  // namespace

bool specialize(Function& function, const PassContext& context) {
  if (!context.signature) return false;
  sort_blocks(function);
  // The nodes that read sizes are made anew each time, so only a smaller graph counts as a change.
  size_t before = weight_of(function);
  Specializer(function, infer_facts(function, context)).run();
  return weight_of(function) < before;
}

}  // namespace torchscribe
