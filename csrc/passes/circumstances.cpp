#include "passes/circumstances.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <unordered_set>

#include "passes/signature.h"

namespace torchscribe {
namespace {

// How many steps of arithmetic may lie between a size and a bound of a slice.
constexpr int kMaxDerivation = 8;
// A handler that leads to more blocks than this is taken to recover.
constexpr size_t kMaxHandlerBlocks = 256;

}  // namespace

bool uses_cuda(const Function& function) {
  return std::ranges::any_of(function.variables, [](const Variable& variable) {
    const bool is_known = !variable.facts.device.is_none();
    return is_known ? variable.facts.device.as_device().is_cuda()
                    : variable.constant.is_tensor() && variable.constant.as_tensor().is_cuda();
  });
}

bool may_autocast(const Function& function, const PassContext& context) {
  const auto switches_on = [](const Node& node) {
    return node.op->intrinsic == Intrinsic::EnterAutocast && !same_constant(node.inputs[2].constant(), false);
  };
  return (context.signature && context.signature->autocast) ||
         std::ranges::any_of(function.blocks,
                             [&](const Block& block) { return std::ranges::any_of(block.nodes, switches_on); });
}

std::vector<bool> find_steady(const Function& function, bool parameters_are) {
  std::vector<bool> steady(function.variables.size());
  for (VarId parameter : function.parameters()) steady[parameter] = parameters_are;
  bool changed = true;
  for (int round = 0; changed && round < kMaxDerivation; ++round) {
    changed = false;
    for (const Node& node : function.nodes()) {
      if (!node.op->primitive || node.outputs.empty() || steady[node.outputs.front()]) continue;
      const auto is_steady = [&](const Operand& input) { return input.is_constant() || steady[input.var()]; };
      const bool derived = node.op->name_space() == "py" && std::ranges::all_of(node.inputs, is_steady);
      if (!derived && node.op->name != "tensor::size" && node.op->name != "tensor::shape") continue;
      for (VarId output : node.outputs) changed = steady[output] = true;
    }
  }
  return steady;
}

bool may_recover(const Function& function, const Block& block) {
  std::vector<BlockId> reached;
  std::unordered_set<BlockId> seen;
  const auto reach = [&](const Edge& edge) {
    if (seen.insert(edge.target).second) reached.push_back(edge.target);
  };
  if (block.unwind) reach(*block.unwind);
  for (size_t next = 0; next < reached.size(); ++next) {
    const Block& handler = function.blocks[reached[next]];
    if (handler.terminator.kind == Terminator::Kind::Return || next == kMaxHandlerBlocks) return true;
    if (handler.unwind) reach(*handler.unwind);
    std::ranges::for_each(handler.terminator.edges, reach);
  }
  return false;
}

bool may_be_recorded(const Function& function, const PassContext& context) {
  bool has_leaves = !context.signature || context.signature->may_require_grad, is_on = context.grad_enabled != false;
  for (const Node& node : function.nodes()) {
    has_leaves |= node.op->name == "aten::requires_grad_" || node.op->name == "tensor::set_requires_grad" ||
                  (node.op->effects.writes == Effects::kEverything && !node.body);
    is_on |= node.op->intrinsic == Intrinsic::SetGradEnabled || node.op->intrinsic == Intrinsic::EnterInference;
  }
  return has_leaves && is_on;
}

bool takes_positions(const Node& node) {
  const std::string& name = node.op->name;
  return name == "tensor::view_index" || name == "aten::narrow" || name == "aten::select.int" ||
         name == "aten::slice.Tensor";
}

}  // namespace torchscribe
