#include "runtime/narrowing.h"

#include <unordered_map>

#include "dense/weights.h"
#include "ir/dominance.h"
#include "ir/link.h"
#include "passes/constant_tensors.h"
#include "passes/pipeline.h"
#include "passes/weight_uses.h"
#include "values/narrow_weight.h"
#include "values/stand_in.h"

namespace torchscribe {
namespace {

// By the identity of a tensor, which tied slots share. A use of the transpose counts as the opposite use.
using Uses = std::unordered_map<const void*, std::set<WeightUse>>;

void note_uses(const Function& function, std::span<const Slot> slots, Uses& uses) {
  struct Origin {
    const void* tensor;
    bool transposed;
  };
  std::unordered_map<VarId, Origin> origins;
  for (const BlockId block : reverse_postorder(function)) {
    for (const Node& node : function.blocks[block].nodes) {
      if (node.op->intrinsic == Intrinsic::StateGet) {
        const Value& value = slots[node.inputs[0].constant().as_int()].value;
        if (value.is_tensor()) origins[node.outputs[0]] = {value.identity(), false};
      }
      for (size_t index = 0; index < node.inputs.size(); ++index) {
        const auto found = origins.find(node.inputs[index].var());
        if (found == origins.end()) continue;
        const auto [tensor, transposed] = found->second;
        using enum WeightUse;
        const WeightUse use = use_of(node, index);
        if (use == Transposes) origins[node.outputs[0]] = {tensor, !transposed};
        uses[tensor].insert(!transposed ? use : use == Rows ? Columns : use == Columns ? Rows : Other);
      }
    }
  }
}

std::optional<NarrowWeight> narrow(const Value& value, const std::set<WeightUse>& uses, Precision precision) {
  const at::Tensor* tensor = stand_in::plain_tensor(value);
  if (!tensor) return std::nullopt;
  const c10::ScalarType dtype = tensor->scalar_type();
  if (dtype != c10::kFloat && dtype != c10::kBFloat16 && dtype != c10::kHalf) return std::nullopt;
  using enum WeightUse;
  const bool by_rows = uses.contains(Rows) || uses.contains(Table);
  const bool is_matrix = tensor->dim() == 2 && (by_rows || uses.contains(Columns));
  const bool is_filter = tensor->dim() > 2 && uses.contains(Filter) && precision == Precision::Bfloat16;
  if (!is_matrix && !is_filter) return std::nullopt;
  // No sum averages out the error of a row that is looked up, and a tied one decides every logit.
  if (uses.contains(Table) && precision == Precision::Int4) precision = Precision::Int8;

  const bool transposed = is_matrix && !by_rows;
  const at::Tensor rows = transposed ? tensor->t() : *tensor;
  NarrowWeight weight{{}, precision, rows.sizes().vec(), dtype, transposed};
  const std::vector<int64_t> sizes = weight.sizes_of_bytes();
  if (static_cast<size_t>(sizes[0] * sizes[1] * sizes[2]) > tensor->nbytes()) return std::nullopt;
  weight.bytes = dense::narrow_matrix(rows.flatten(1), precision);
  if (!weight.bytes.defined()) return std::nullopt;
  weight.bytes = weight.bytes.to(tensor->device());
  return weight;
}

void widen_reads(Function& function, const std::map<size_t, NarrowWeight>& weights) {
  for (Block& block : function.blocks) {
    for (Node& node : std::exchange(block.nodes, {})) {
      Node& kept = block.nodes.emplace_back(std::move(node));
      if (kept.op->intrinsic != Intrinsic::StateGet) continue;
      const auto found = weights.find(kept.inputs[0].constant().as_int());
      if (found == weights.end()) continue;
      const VarId bytes = function.add_variable({.type = Type::of(Kind::Tensor)});
      Node widening{&get_operator(kWiden), {Operand::of(bytes)}, std::exchange(kept.outputs, {bytes}), kept.location};
      for (Value& part : found->second.description()) widening.inputs.push_back(Operand::literal(std::move(part)));
      block.nodes.push_back(std::move(widening));
    }
  }
}

}  // namespace

void narrow_weights(Program& program, const Narrowing& narrowing) {
  const std::vector<bool> everyday = find_everyday_functions(program);
  std::vector<Function> simplified;
  Uses uses;
  for (size_t index = 0; index < everyday.size(); ++index) {
    if (!everyday[index]) continue;
    simplify(simplified.emplace_back(program.functions[index]), {.slots = program.slots});
    note_uses(simplified.back(), program.slots, uses);
  }
  const std::vector<bool> constant = find_constant_tensors(simplified, program.slots);
  for (const size_t slot : narrowing.spared) {
    if (constant.at(slot)) uses.erase(program.slots[slot].value.identity());
  }

  std::unordered_map<const void*, std::optional<NarrowWeight>> done;
  std::map<size_t, NarrowWeight> weights;
  for (size_t slot = 0; slot < constant.size(); ++slot) {
    if (!constant[slot]) continue;
    const Value& value = program.slots[slot].value;
    const auto [entry, is_new] = done.try_emplace(value.identity());
    if (is_new) entry->second = narrow(value, uses[value.identity()], narrowing.precision);
    if (entry->second) weights.emplace(slot, *entry->second);
  }
  for (const auto& [slot, weight] : weights) program.slots[slot].value = weight.bytes;
  // Upkeep sees the module as it now is, like any other code that asks it for its parameters.
  for (size_t index = 0; index < everyday.size(); ++index) {
    if (everyday[index]) widen_reads(program.functions[index], weights);
  }
}

std::map<int64_t, Value> find_narrow_slots(const Program& program) {
  std::map<int64_t, Value> found;
  for (const Function& function : program.functions) {
    std::unordered_map<VarId, int64_t> slots;
    for (const Node& node : function.nodes()) {
      if (node.op->intrinsic == Intrinsic::StateGet) slots[node.outputs[0]] = node.inputs[0].constant().as_int();
      if (node.op->name != kWiden || !slots.contains(node.inputs[0].var())) continue;
      std::vector<Value> description;
      for (const Operand& operand : std::span(node.inputs).subspan(1)) description.push_back(operand.constant());
      found[slots[node.inputs[0].var()]] = Value::tuple(std::move(description));
    }
  }
  return found;
}

}  // namespace torchscribe
