#include "autodiff/emit.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <unordered_map>

#include "autodiff/saving.h"

namespace torchscribe::autodiff {
namespace {

constexpr VarId kUnmade = -1;

class Emitter {
 public:
  explicit Emitter(const Emission& emission)
      : emission_(emission), is_given_(trace_.size()), is_live_(trace_.size()), made_(trace_.size(), kUnmade) {}

  Emitted run() && {
    for (StepId id : emission_.given) is_given_[id] = true, block_.parameters.push_back(made_[id] = variable_for(id));
    find_equals();
    for (StepId id = 0; id < trace_.size(); ++id) {
      const Step& step = trace_.steps[id];
      const bool is_cheap = (step.nature == Nature::Pointwise || step.is_view()) && emission_.first > 0;
      const auto follows = [&](StepId operand) -> bool { return follows_from_saved_[operand]; };
      follows_from_saved_.push_back(id < emission_.first ||
                                    (is_cheap && std::ranges::all_of(step.operands(), follows)));
    }
    for (const StepIds* kept : {&emission_.wanted, &emission_.checks}) {
      for (StepId id : *kept) is_live_[equal_[id]] = true;
    }
    for (StepId id = trace_.size(); id-- > 0;) {
      if (!is_live_[id] || is_given_[id]) continue;
      for (StepId operand : trace_.steps[id].operands()) is_live_[equal_[operand]] = true;
    }
    for (StepId id = emission_.first; id < trace_.size(); ++id) {
      const Step& step = trace_.steps[id];
      if (id > emission_.first && step.phase != trace_.steps[id - 1].phase) begin_phase(id);
      const bool waits = step.is_view() || follows_from_saved_[id];
      if (is_live_[id] && (!waits || std::ranges::count(emission_.checks, id))) make(id);
      if (is_live_[id] && step.nature == Nature::Opaque) {
        for (StepId passing : std::exchange(passing_, {})) made_[passing] = kUnmade;
      }
    }
    add_results();
    result_.function.blocks = {std::move(block_)};
    return std::move(result_);
  }

 private:
  // Each step stands for all later ones that compute the same. A recorded pass keeps the terms of its gradients apart,
  // as eager does, since the next pass would otherwise add theirs sooner.
  void find_equals() {
    std::vector<bool> is_gradient(trace_.size());
    std::unordered_multimap<size_t, StepId> known;
    for (StepId id = 0; id < trace_.size(); ++id) equal_.push_back(id), first_of_call_.push_back(id);
    for (StepId id = 0; id < trace_.size(); ++id) {
      const Step& step = trace_.steps[id];
      Arguments& arguments = arguments_.emplace_back(step.arguments);
      size_t hash = std::hash<const void*>()(step.op);
      for (Argument& argument : arguments) {
        for (Argument& part : argument.items.empty() ? std::span(&argument, 1) : std::span(argument.items)) {
          if (part.is_tensor()) hash = hash * 31 + (part.id = equal_[part.id]);
        }
      }
      is_gradient[id] = id >= emission_.first && step.nature == Nature::Input && !step.tracked;
      for (StepId operand : step.operands()) is_gradient[id] = is_gradient[id] || is_gradient[operand];
      if (step.nature == Nature::Input || is_given_[id]) continue;
      if (emission_.is_recorded && is_gradient[id] && step.op->outputs == 1 && step.op->name != "aten::to.dtype")
        continue;
      if (!emission_.is_recorded && step.op && step.op->name == "aten::detach") equal_[id] = arguments[0].id;
      // What comes before the first may be neither given nor computable.
      if (id < emission_.first || equal_[id] != id) continue;
      for (auto [other, end] = known.equal_range(hash); other != end; ++other) {
        const Step& twin = trace_.steps[other->second];
        if (twin.op != step.op || arguments_[other->second] != arguments) continue;
        first_of_call_[id] = first_of_call_[other->second];
        if (twin.result == step.result) equal_[id] = other->second;
      }
      if (equal_[id] == id) known.emplace(hash, id);
    }
  }

  // A backward pass inside the region forgets the values that it had better compute again.
  void begin_phase(StepId first) {
    std::vector<Need> needs;
    for (StepId id = first; id < trace_.size() && trace_.steps[id].phase == trace_.steps[first].phase; ++id) {
      const Step& step = trace_.steps[id];
      for (StepId operand : is_live_[id] ? step.operands() : StepIds()) {
        const StepId base = equal_[trace_.base_of(equal_[operand])];
        if (base < first) needs.push_back({base, step.nature == Nature::Opaque});
      }
    }
    std::vector<bool> fixed(first);
    for (StepId id : emission_.wanted) {
      if (id < first) fixed[id] = true;
    }
    const std::vector<bool> saved = choose_saved(needs, fixed, /*others_may_write=*/false);
    std::vector<bool> stays = is_given_;
    for (StepId id = 0; id < first; ++id) {
      const Nature nature = trace_.steps[id].nature;
      if (saved[id] || fixed[id] || nature >= Nature::Reduction) stays[equal_[id]] = true;
    }
    for (StepId id = 0; id < first; ++id) {
      if (!stays[id]) made_[id] = kUnmade;
    }
  }

  VarId variable_for(StepId id) { return result_.function.add_variable(variable_like(trace_.steps[id])); }

  Variable variable_like(const Step& step) const {
    const TensorFacts facts{step.dtype, trace_.device, std::vector(step.shape.size(), TensorFacts::kUnknownSize)};
    return {.type = Type::of(Kind::Tensor), .facts = facts};
  }

  // Each user makes a view for itself, so that the view can join its group.
  torchscribe::Operand make(StepId id) {
    id = equal_[id];
    if (made_[id] != kUnmade) return Operand::of(made_[id]);
    const Step& step = trace_.steps[id];
    TORCH_INTERNAL_ASSERT(step.nature != Nature::Input, "a derivative reads a tensor that was not saved");
    if (step.nature == Nature::Constant) {
      const at::Tensor zero = at::zeros({}, at::TensorOptions(step.dtype).device(trace_.device));
      block_.nodes.insert(block_.nodes.begin(), make_constant(result_.function, made_[id] = variable_for(id), zero));
      return Operand::of(made_[id]);
    }
    if (const auto call = outputs_.find(first_of_call_[id]); call != outputs_.end()) {
      const VarId var = made_[id] = call->second[step.result];
      result_.function.variables[var] = variable_like(step);
      return Operand::of(var);
    }
    for (StepId operand : step.operands()) make(base_to_make(operand));
    Node node{.op = step.op, .location = emission_.first == 0 || id < emission_.first ? step.location : kNoLocation};
    for (const Argument& argument : step.arguments) node.inputs.push_back(operand_for(argument));
    if (const Operator* in_place = to_keep_strides(id)) {
      const VarId copy = variable_for(id);
      block_.nodes.push_back({&get_operator("aten::clone"), {node.inputs[0], Operand()}, {copy}});
      node.op = in_place, node.inputs[0] = Operand::of(copy);
    }
    for (int i = 0; i < step.op->outputs; ++i) {
      node.outputs.push_back(i == step.result ? variable_for(id) : result_.function.add_variable({}));
    }
    const VarId var = node.outputs[step.result];
    if (node.outputs.size() > 1) outputs_[first_of_call_[id]] = {node.outputs.begin(), node.outputs.end()};
    block_.nodes.push_back(std::move(node));
    if (!step.is_view()) made_[id] = var;
    if (follows_from_saved_[id]) passing_.push_back(id);
    return Operand::of(var);
  }

  // An in-place operator is traced as the plain one, which may give a dimension of size 1 another stride than the
  // target's. Eager's check for overlap sees that. A copy keeps the strides, and costs nothing in the operator's
  // kernel.
  const Operator* to_keep_strides(StepId id) const {
    const Step& step = trace_.steps[id];
    if (emission_.first > 0 || !step.writes || !step.op->row || step.shape.size() < 2) return nullptr;
    if (std::ranges::none_of(step.shape, [](Size size) { return size == 1; })) return nullptr;
    if (!step.arguments[0].is_tensor() || step.arguments[0].tensor()->overwritten_by != id) return nullptr;
    std::string name = step.op->name;
    return find_operator(name.insert(std::min(name.find('.'), name.size()), "_"));
  }

  StepId base_to_make(StepId id) const {
    for (id = equal_[id]; made_[id] == kUnmade && trace_.steps[id].is_view();) id = arguments_[id][0].id;
    return id;
  }

  torchscribe::Operand operand_for(const Argument& argument) {
    if (argument.is_tensor()) return make(argument.id);
    if (argument.is_constant()) return Operand::literal(value_of(argument, {}, {}));
    if (std::ranges::any_of(argument.items, &Argument::is_tensor)) {
      Node list{.op = &get_operator("py::make_list"),
                .outputs = {result_.function.add_variable({Type::of(Kind::List)})}};
      for (const Argument& item : argument.items) list.inputs.push_back(operand_for(item));
      return Operand::of(block_.nodes.emplace_back(std::move(list)).outputs[0]);
    }
    const size_t place = std::ranges::find(result_.settings, argument) - result_.settings.begin();
    if (place == result_.settings.size()) {
      const Kind kind = argument.kind == Argument::Kind::Size     ? Kind::Int
                        : argument.kind == Argument::Kind::Number ? Kind::Float
                                                                  : Kind::Tuple;
      result_.settings.push_back(argument);
      block_.parameters.push_back(result_.function.add_variable({Type::of(kind)}));
    }
    return Operand::of(block_.parameters[emission_.given.size() + place]);
  }

  void add_results() {
    std::map<StepId, StepId> owners;  // of the memory of equal steps
    std::map<StepId, torchscribe::Operand> results;
    for (StepId id : emission_.wanted) {
      const auto [result, is_new] = results.try_emplace(id);
      const StepId base = trace_.base_of(id);
      if (is_new) result->second = make(id);
      if (is_new && owners.try_emplace(equal_[base], base).first->second != base) {
        const VarId copy = variable_for(id);
        block_.nodes.push_back({&get_operator("aten::clone"), {result->second, Operand()}, {copy}});
        result->second = Operand::of(copy);
      }
      block_.terminator.operands.push_back(result->second);
    }
    block_.terminator.kind = Terminator::Kind::Return;
  }

  const Trace& trace_ = Trace::current();
  const Emission& emission_;
  // By step:
  std::vector<bool> is_given_, is_live_;
  std::vector<bool> follows_from_saved_;  // alone, so that it is computed again after a product, and not kept
  StepIds equal_;
  StepIds first_of_call_;             // of an operator with several results
  std::vector<Arguments> arguments_;  // with each tensor's equal in its place
  std::vector<VarId> made_;

  std::map<StepId, std::vector<VarId>> outputs_;  // of such calls
  StepIds passing_;  // those that follow from saved ones, and have been made since the last product
  Block block_;
  Emitted result_;
};

}  // namespace

Emitted emit(const Emission& emission) { return Emitter(emission).run(); }

Value value_of(const Argument& setting, std::span<const int64_t> sizes, std::span<const Value> inputs) {
  if (setting.kind == Argument::Kind::Constant) return setting.constant;
  if (setting.kind == Argument::Kind::Size) return sizes[setting.id];
  if (setting.kind == Argument::Kind::Number) return inputs[setting.id];
  std::vector<Value> items;
  items.reserve(setting.items.size());
  for (const Argument& item : setting.items) items.push_back(value_of(item, sizes, inputs));
  return Value::tuple(std::move(items));
}

}  // namespace torchscribe::autodiff
