#include "ir/effects.h"

#include <algorithm>

namespace torchscribe {
namespace {

using Raises = Effects::Raises;
using Operands = Effects::Operands;

// Kinds that are, or may hold, something mutable.
constexpr Type kHolders =
    Type::of(Kind::Tuple, Kind::List, Kind::Dict, Kind::Set, Kind::Object, Kind::Slice, Kind::Opaque);
constexpr Type kWithIdentity = kHolders | Type::of(Kind::Tensor);

bool any_input_may_be(const Function& function, const Node& node, Type type) {
  return std::ranges::any_of(
      node.inputs, [&](const Operand& input) { return input.is_var() && function.type_of(input).overlaps(type); });
}

Effects effects_of_group(const Function& body) {
  Effects all;
  for (const Node& node : body.blocks[0].nodes) {
    Effects one = effects_of(body, node);
    all.reads |= one.reads;
    all.writes |= one.writes;
    all.raises = std::max(all.raises, one.raises);
    all.operands = std::max(all.operands, one.operands);
    all.fresh |= one.fresh;
  }
  return all;
}

bool is_false(const Operand& operand) { return operand.constant().is_bool() && !operand.constant().as_bool(); }

}  // namespace

Effects effects_of(const Function& function, const Node& node) {
  if (node.body) return effects_of_group(*node.body);
  const Operator& op = *node.op;
  Effects effects = op.effects;
  if (op.intrinsic != Intrinsic::None) return effects;

  const bool has_no_statistics =
      op.name == "aten::instance_norm" && node.inputs[3].is_constant() && node.inputs[4].is_constant();
  if (has_no_statistics || (op.training_argument && is_false(node.inputs[*op.training_argument]))) {
    effects.writes = Effects::kNothing;
    effects.reads &= ~Effects::kRandom;
    bool is_norm = op.name == "aten::batch_norm" || op.name == "aten::instance_norm";
    effects.operands = is_norm ? Operands::Read : Operands::Aliased;
  }
  // These operators reach tensors and containers only through their operands.
  if (!any_input_may_be(function, node, kHolders)) effects.reads &= ~Effects::kContainers;
  if (!any_input_may_be(function, node, kWithIdentity)) effects.reads &= ~Effects::kTensors;
  // Searching and comparing containers goes by the identity of what they hold.
  if (op.primitive && (effects.reads & Effects::kContainers) && op.name != "py::unpack") {
    effects.operands = Operands::Exposed;
  }
  effects.fresh &= std::ranges::any_of(
      node.outputs, [&](VarId output) { return function.variables[output].type.overlaps(kWithIdentity); });
  return effects;
}

bool may_raise(const Function& function, const Block& block) {
  return block.terminator.kind == Terminator::Kind::Raise || std::ranges::any_of(block.nodes, [&](const Node& node) {
           return effects_of(function, node).raises != Raises::Never;
         });
}

bool can_drop(const Effects& effects) { return !effects.writes && effects.raises == Raises::Never; }

bool can_reorder(const Effects& a, const Effects& b) {
  auto disturbs = [](const Effects& writer, const Effects& other) {
    return (writer.writes & (other.reads | other.writes)) || (writer.writes && other.raises != Raises::Never);
  };
  return !disturbs(a, b) && !disturbs(b, a);
}

std::vector<bool> find_exposed(const Function& function) {
  const Node* latest = nullptr;
  Operands use{};
  return find_exposed(function, [&](const Node& node, size_t) {
    return std::exchange(latest, &node) == &node ? use : use = effects_of(function, node).operands;
  });
}

std::vector<bool> find_exposed(const Function& function, const std::function<Operands(const Node&, size_t)>& use_of) {
  std::vector<bool> exposed(function.variables.size());
  std::vector<VarId> pending;
  auto expose = [&](const Operand& operand) {
    if (operand.is_constant() || exposed[operand.var()] || !function.type_of(operand).overlaps(kWithIdentity)) return;
    exposed[operand.var()] = true;
    pending.push_back(operand.var());
  };

  // What each variable may be an alias of.
  std::vector<std::vector<const Operand*>> arguments(function.variables.size());
  for (const Block& block : function.blocks) {
    for (const Node& node : block.nodes) {
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const Operand& input = node.inputs[index];
        const Operands use = input.is_var() ? use_of(node, index) : Operands::Read;
        if (use == Operands::Exposed) expose(input);
        if (use != Operands::Aliased) continue;
        for (VarId output : node.outputs) arguments[output].push_back(&input);
      }
    }
    std::ranges::for_each(block.terminator.operands, expose);
    for_each_edge(block, [&](const Edge& edge) {
      const std::vector<VarId>& parameters = function.blocks[edge.target].parameters;
      for (size_t index = 0; index < parameters.size(); ++index) {
        arguments[parameters[index]].push_back(&edge.arguments[index]);
      }
    });
  }
  while (!pending.empty()) {
    VarId var = pending.back();
    pending.pop_back();
    for (const Operand* argument : arguments[var]) expose(*argument);
  }
  return exposed;
}

}  // namespace torchscribe
