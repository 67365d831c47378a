// On CUDA, a convolution adds its bias in a pass of its own. As a node, that sum joins the kernel of what follows, such
// as a norm and an activation.
#include <ATen/core/Tensor.h>

#include <algorithm>

#include "kernels/lowering.h"
#include "passes/circumstances.h"

namespace torchscribe {
namespace {

// Undefined unless it is a convolution on CUDA whose constant bias fits its constant weight.
at::Tensor bias_by_channel(const Function& function, const Node& node) {
  constexpr std::string_view kNames[] = {"aten::conv1d", "aten::conv2d", "aten::conv3d"};
  const size_t extra_dims = std::ranges::find(kNames, node.op->name) - kNames;
  if (extra_dims == std::size(kNames) || node.inputs[1].is_constant() || node.inputs[2].is_constant()) return {};
  const Value &weight = function.variables[node.inputs[1].var()].constant,
              &given = function.variables[node.inputs[2].var()].constant;
  if (!weight.is_tensor() || !given.is_tensor()) return {};
  const at::Tensor &filter = weight.as_tensor(), &bias = given.as_tensor();
  if (!bias.is_cuda() || filter.sizes().size() != extra_dims + 3 || bias.sizes() != filter.sizes().slice(0, 1) ||
      bias.dtype() != filter.dtype() || bias.device() != filter.device()) {
    return {};
  }
  c10::DimVector sizes(extra_dims + 2, 1);
  sizes[0] = bias.numel();
  return bias.view(sizes);
}

}  // namespace

bool defer_biases(Function& function, const PassContext& context) {
  if (may_autocast(function, context) || may_be_recorded(function, context)) return false;
  bool changed = false;
  for (Block& block : function.blocks) {
    std::vector<Node>& nodes = block.nodes;
    for (size_t i = 0; i + 1 < nodes.size(); ++i) {
      const at::Tensor bias = bias_by_channel(function, nodes[i]);
      if (!bias.defined()) continue;
      const VarId result = nodes[i].outputs[0];
      const auto uses_it = [&](const Node& node) { return std::ranges::count(node.inputs, result, &Operand::var) > 0; };
      const auto user = std::ranges::find_if(nodes.begin() + i, nodes.end(), uses_it);
      if (user == nodes.end() || kernels::role_of(*user) == kernels::Role::None) continue;

      const VarId shift = function.add_variable({.facts = {bias.scalar_type(), bias.device(), bias.sizes().vec()}});
      const VarId unshifted = function.add_variable(function.variables[result]);
      nodes[i].inputs[2] = Operand(), nodes[i].outputs[0] = unshifted;
      const Node sum{&get_operator("aten::add_.Tensor"),
                     {Operand::of(unshifted), Operand::of(shift), Operand::literal(1)},
                     {result},
                     nodes[i].location};
      nodes.insert(nodes.begin() + i + 1, {make_constant(function, shift, bias), sum});
      changed = true;
    }
  }
  return changed;
}

}  // namespace torchscribe
