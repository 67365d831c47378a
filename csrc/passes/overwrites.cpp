#include "passes/overwrites.h"

#include <unordered_map>

#include "ir/effects.h"

namespace torchscribe {
namespace {

class Claimer {
 public:
  Claimer(Function& function, bool (*is_in_place)(const Node&)) : function_(function), is_in_place_(is_in_place) {}

  std::vector<std::vector<Overwrite>> run() {
    std::vector<std::vector<Overwrite>> overwrites;
    for (Block& block : function_.blocks) overwrites.push_back(claim_in(block));
    // Any other block runs after all of the one that made the target.
    for (Block& block : function_.blocks) {
      for_each_operand(block, [&](Operand& operand) {
        const auto found = operand.is_var() ? successors_.find(operand.var()) : successors_.end();
        if (found != successors_.end() && found->second.block != &block) follow(operand);
      });
    }
    return overwrites;
  }

 private:
  struct Successor {
    VarId var;
    const Block* block;
  };

  std::vector<Overwrite> claim_in(Block& block) {
    std::vector<Overwrite> overwrites;
    Readers unshared;
    for (size_t i = 0; i < block.nodes.size(); ++i) {
      Node& node = block.nodes[i];
      for (Operand& input : node.inputs) follow(input);
      const Effects effects = effects_of(function_, node);
      const bool in_place = is_in_place_(node), only_reads = effects.operands == Effects::Operands::Read;
      if (effects.writes & Effects::kModes) unshared = {};

      bool owns_results = only_reads && effects.fresh && (node.op->is_dispatched() || node.body);
      if (in_place && node.inputs[0].is_var()) {
        if (auto target = unshared.extract(node.inputs[0].var())) {
          overwrites.push_back({i, std::move(target.mapped())});
          successors_[target.key()] = {node.outputs[0], &block};
          owns_results = true;
        }
      }
      for (const Operand& input : node.inputs) {
        const auto found = input.is_var() ? unshared.find(input.var()) : unshared.end();
        if (found == unshared.end()) continue;
        if (only_reads || in_place) {
          found->second.push_back(i);
        } else {
          unshared.erase(found);
        }
      }
      for (VarId output : node.outputs) {
        if (owns_results) unshared[output];
      }
    }
    for (Operand& operand : block.terminator.operands) follow(operand);
    for (Edge& edge : block.terminator.edges) {
      for (Operand& argument : edge.arguments) follow(argument);
    }
    return overwrites;
  }

  void follow(Operand& operand) const {
    while (operand.is_var() && successors_.contains(operand.var())) {
      operand = Operand::of(successors_.at(operand.var()).var);
    }
  }

  using Readers = std::unordered_map<VarId, std::vector<size_t>>;

  Function& function_;
  bool (*const is_in_place_)(const Node&);
  std::unordered_map<VarId, Successor> successors_;
};

}  // namespace

std::vector<std::vector<Overwrite>> claim_overwrites(Function& function, bool (*is_in_place)(const Node&)) {
  return Claimer(function, is_in_place).run();
}

}  // namespace torchscribe
