// Gives each scaled_dot_product_attention a native kernel to try first.
#include "cuda_layers/attention.h"
#include "layers/attention.h"
#include "layers/plain.h"
#include "passes/circumstances.h"

namespace torchscribe {
namespace {

// For a query whose device is known only at run time.
class OnEitherDevice final : public NativeKernel {
 public:
  OnEitherDevice(std::shared_ptr<const NativeKernel> on_cpu, std::shared_ptr<const NativeKernel> on_cuda)
      : on_cpu_(std::move(on_cpu)), on_cuda_(std::move(on_cuda)) {}

  Layer layer() const override { return on_cpu_->layer(); }
  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    return on_cpu_->run(inputs, outputs) || on_cuda_->run(inputs, outputs);
  }

 private:
  std::shared_ptr<const NativeKernel> on_cpu_, on_cuda_;
};

}  // namespace

bool fuse_attention(Function& function, const PassContext& context) {
  constexpr size_t kKnownArguments = 8;
  // Eager rounds the weights of bfloat16 attention, which shows.
  const auto may_be_taken = [&](const Operand& query) {
    return layers::may_be_plain(function, query) ||
           (context.is_frozen && layers::may_be_plain(function, query, c10::kBFloat16));
  };
  const bool takes_cuda = context.is_frozen && uses_cuda(function);
  const auto may_be_on_cuda = [&](const Operand& query) {
    const Value device = query.is_var() ? function.variables[query.var()].facts.device : Value();
    return takes_cuda && (device.is_none() || device.as_device().is_cuda());
  };
  bool changed = false;
  for (Node& node : function.nodes()) {
    if (node.op->name != "aten::scaled_dot_product_attention" || node.inputs.size() != kKnownArguments) continue;
    const bool for_cpu = may_be_taken(node.inputs[0]), for_cuda = may_be_on_cuda(node.inputs[0]);
    if (!for_cpu && !for_cuda) continue;
    Node group = make_fusion_group(function, {node}, node.outputs);
    for (Operand& argument : node.inputs) argument = layers::locate(argument, group);
    const auto on_cpu = for_cpu ? layers::make_attention_kernel(node.inputs, context.is_frozen) : nullptr;
    const auto on_cuda = for_cuda ? cuda_layers::make_attention_kernel(node.inputs) : nullptr;
    group.native = on_cpu && on_cuda ? std::make_shared<OnEitherDevice>(on_cpu, on_cuda) : on_cpu ? on_cpu : on_cuda;
    node = std::move(group);
    changed = true;
  }
  return changed;
}

}  // namespace torchscribe
