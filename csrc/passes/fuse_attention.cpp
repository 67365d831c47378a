// Gives each scaled_dot_product_attention a native kernel to try first.
#include "layers/attention.h"
#include "layers/plain.h"
#include "passes/pipeline.h"

namespace torchscribe {

bool fuse_attention(Function& function, const PassContext&) {
  constexpr size_t kKnownArguments = 8;
  bool changed = false;
  for (Block& block : function.blocks) {
    for (Node& node : block.nodes) {
      if (node.op->name != "aten::scaled_dot_product_attention" || node.inputs.size() != kKnownArguments ||
          !layers::may_be_plain(function, node.inputs[0])) {
        continue;
      }
      Node group = make_fusion_group(function, {node}, node.outputs);
      for (Operand& argument : node.inputs) argument = layers::locate(argument, group);
      group.native = layers::make_attention_kernel(std::move(node.inputs));
      node = std::move(group);
      changed = true;
    }
  }
  return changed;
}

}  // namespace torchscribe
