// Gives each scaled_dot_product_attention a native kernel to try first.
#include "cuda_layers/attention.h"
#include "layers/attention.h"
#include "layers/plain.h"
#include "passes/circumstances.h"

namespace torchscribe {

bool fuse_attention(Function& function, const PassContext& context) {
  constexpr size_t kKnownArguments = 8;
  // Eager rounds the weights of bfloat16 attention, which shows.
  const auto may_be_taken = [&](const Operand& query) {
    return layers::may_be_plain(function, query) ||
           (context.is_frozen && layers::may_be_plain(function, query, c10::kBFloat16));
  };
  const bool takes_cuda = context.is_frozen && uses_cuda(function);
  const auto is_on_cuda = [&](const Operand& query) {
    const Value device = query.is_var() ? function.variables[query.var()].facts.device : Value();
    return takes_cuda && (device.is_none() || device.as_device().is_cuda());
  };
  bool changed = false;
  for (Node& node : function.nodes()) {
    if (node.op->name != "aten::scaled_dot_product_attention" || node.inputs.size() != kKnownArguments ||
        !(may_be_taken(node.inputs[0]) || is_on_cuda(node.inputs[0]))) {
      continue;
    }
    const bool for_cuda = is_on_cuda(node.inputs[0]);
    Node group = make_fusion_group(function, {node}, node.outputs);
    for (Operand& argument : node.inputs) argument = layers::locate(argument, group);
    group.native = for_cuda ? cuda_layers::make_attention_kernel(std::move(node.inputs))
                            : layers::make_attention_kernel(std::move(node.inputs), context.is_frozen);
    node = std::move(group);
    changed = true;
  }
  return changed;
}

}  // namespace torchscribe
