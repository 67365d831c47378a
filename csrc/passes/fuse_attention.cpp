// Gives each scaled_dot_product_attention a native kernel to try first.
#include "layers/attention.h"
#include "layers/plain.h"
#include "passes/pipeline.h"

namespace torchscribe {

bool fuse_attention(Function& function, const PassContext& context) {
  constexpr size_t kKnownArguments = 8;
  // Eager rounds the weights of bfloat16 attention, which shows.
  const auto may_be_taken = [&](const Operand& query) {
    return layers::may_be_plain(function, query) ||
           (context.is_frozen && layers::may_be_plain(function, query, c10::kBFloat16));
  };
  bool changed = false;
  for (Node& node : function.nodes()) {
    if (node.op->name != "aten::scaled_dot_product_attention" || node.inputs.size() != kKnownArguments ||
        !may_be_taken(node.inputs[0])) {
      continue;
    }
    Node group = make_fusion_group(function, {node}, node.outputs);
    for (Operand& argument : node.inputs) argument = layers::locate(argument, group);
    group.native = layers::make_attention_kernel(std::move(node.inputs), context.is_frozen);
    node = std::move(group);
    changed = true;
  }
  return changed;
}

}  // namespace torchscribe
