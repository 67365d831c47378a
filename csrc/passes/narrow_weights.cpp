// Lets the packing passes take a tensor::widen for a weight, and afterwards keeps it from running where they did.
#include <ATen/ops/empty.h>

#include <algorithm>
#include <unordered_map>

#include "cuda_layers/layers.h"
#include "ir/dominance.h"
#include "ir/effects.h"
#include "layers/lookup.h"
#include "layers/plain.h"
#include "passes/pipeline.h"
#include "passes/weight_uses.h"

namespace torchscribe {
namespace {

bool widens(const Node& node) { return node.op->name == kWiden; }

std::shared_ptr<const NarrowWeight> read_widening(const Function& function, const Node& node) try {
  std::vector<const Value*> operands;
  for (const Operand& input : node.inputs) {
    operands.push_back(input.is_var() ? &function.variables[input.var()].constant : &input.constant());
  }
  const at::Tensor* bytes = stand_in::plain_tensor(*operands[0]);
  if (!bytes || !bytes->is_contiguous()) return nullptr;
  auto weight = std::make_shared<NarrowWeight>(NarrowWeight::from(Args(operands.data(), operands.size())));
  return bytes->is_cpu() || (weight->sizes.size() == 2 && layers::is_layer_float(weight->dtype)) ? weight : nullptr;
} catch (const std::exception&) {
  return nullptr;  // it raises when the program runs
}

class Marker {
 public:
  Marker(Function& function, DerivedObjects& derived)
      : function_(function), derived_(derived), exposed_(find_exposed(function)) {}

  bool run() {
    for (const BlockId block : reverse_postorder(function_)) {
      std::vector<Node>& nodes = function_.blocks[block].nodes;
      for (Node& node : nodes) visit(node);
      std::erase_if(nodes, [](const Node& node) { return !node.op; });
    }
    // At the start, so that every node can move up past where they were.
    std::vector<Node>& entry = function_.blocks[0].nodes;
    entry.insert(entry.begin(), hoisted_.begin(), hoisted_.end());
    return !hoisted_.empty();
  }

 private:
  void visit(Node& node) {
    if (widens(node)) {
      const std::shared_ptr<const NarrowWeight> weight = read_widening(function_, node);
      if (weight && !exposed_[node.outputs[0]]) hoist(node, *weight);
      return;
    }
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      Operand& input = node.inputs[index];
      if (input.is_constant() || !function_.variables[input.var()].narrow) continue;
      NarrowWeight weight = *function_.variables[input.var()].narrow;
      const WeightUse use = use_of(node, index);
      const bool is_matrix = weight.sizes.size() == 2;
      if (use == WeightUse::Transposes && is_matrix) {
        weight.transposed ^= true;
        return hoist(node, weight);
      }
      if (use == WeightUse::Table && is_matrix && !weight.transposed) return look_up(node, weight);
      if (use == WeightUse::Describes) {
        input = constant(shell_of(weight));
      } else if (weight.bytes.is_cuda()) {
        continue;  // this may be inside the caller's capture, where nothing can be computed yet
      } else if (!is_matrix || use != (weight.transposed ? WeightUse::Columns : WeightUse::Rows)) {
        input = constant(widened_once(weight));
      }
    }
  }

  void hoist(Node& node, const NarrowWeight& weight) {
    Node widening{&get_operator(kWiden), {constant(weight.bytes)}, node.outputs, node.location};
    for (Value& part : weight.description()) widening.inputs.push_back(Operand::literal(std::move(part)));
    function_.variables[node.outputs[0]].narrow = std::make_shared<NarrowWeight>(weight);
    hoisted_.push_back(std::move(widening));
    node.op = nullptr;
  }

  void look_up(Node& node, const NarrowWeight& table) {
    Node group = make_fusion_group(function_, {node}, node.outputs);
    const auto make = table.bytes.is_cuda() ? cuda_layers::make_lookup_kernel : layers::make_lookup_kernel;
    group.native = make(table, layers::locate(node.inputs[1], group));
    node = std::move(group);
  }

  static at::Tensor shell_of(NarrowWeight weight) {
    if (weight.transposed) std::ranges::reverse(weight.sizes);
    return at::empty({}, weight.bytes.options().dtype(weight.dtype)).expand(weight.sizes);
  }

  at::Tensor widened_once(const NarrowWeight& weight) {
    struct Widened {
      at::Tensor bytes;  // kept, so that nothing else comes to have the address in the key
      at::Tensor values;
    };
    const auto widen = [&] { return std::make_shared<Widened>(Widened{weight.bytes, weight.widen()}); };
    return derived_.get<Widened>("widen:" + weight.key(), widen)->values;
  }

  Operand constant(const at::Tensor& tensor) {
    const TensorFacts facts{tensor.scalar_type(), tensor.device(), tensor.sizes().vec()};
    const VarId var = function_.add_variable({.facts = facts});
    hoisted_.push_back(make_constant(function_, var, tensor));
    return Operand::of(var);
  }

  Function& function_;
  DerivedObjects& derived_;
  const std::vector<bool> exposed_;
  std::vector<Node> hoisted_;
};

// The group takes the bytes in place of the weight, which its kernel holds already. Only its body widens them.
void widen_within(Node& group, size_t input, Node widening, const Variable& bytes) {
  Function body = *group.body;
  const VarId parameter = body.add_variable(bytes);
  group.inputs[input] = std::exchange(widening.inputs[0], Operand::of(parameter));
  widening.outputs[0] = std::exchange(body.blocks[0].parameters[input], parameter);
  body.blocks[0].nodes.insert(body.blocks[0].nodes.begin(), std::move(widening));
  group.body = std::make_shared<const Function>(std::move(body));
}

}  // namespace

bool mark_narrow_weights(Function& function, const PassContext& context) {
  const auto has_any = [](const Block& block) { return std::ranges::any_of(block.nodes, widens); };
  return std::ranges::any_of(function.blocks, has_any) && Marker(function, *context.derived).run();
}

// Each user widens a weight for itself, so that few are wide at a time.
bool place_widenings(Function& function, const PassContext&) {
  std::unordered_map<VarId, Node> widenings;
  for (const Node& node : function.nodes()) {
    if (widens(node) && node.inputs[0].is_var() && function.variables[node.inputs[0].var()].constant.is_tensor()) {
      widenings.emplace(node.outputs[0], node);
    }
  }
  if (widenings.empty()) return false;
  for (Block& block : function.blocks) {
    for (Node& node : std::exchange(block.nodes, {})) {
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const auto found = widenings.find(node.inputs[index].var());
        if (found == widenings.end()) continue;
        Node widening = found->second;
        if (node.native && node.native->layer().weights) {
          widen_within(node, index, widening, function.variables[widening.inputs[0].var()]);
        } else if (effects_of(function, node).operands == Effects::Operands::Read) {
          widening.outputs[0] = function.add_variable(function.variables[found->first]);
          node.inputs[index] = Operand::of(widening.outputs[0]);
          block.nodes.push_back(std::move(widening));
        }
      }
      block.nodes.push_back(std::move(node));
    }
  }
  const std::vector<int32_t> uses = count_uses(function);
  for (Block& block : function.blocks) {
    std::erase_if(block.nodes, [&](const Node& node) { return widens(node) && uses[node.outputs[0]] == 0; });
  }
  return true;
}

}  // namespace torchscribe
