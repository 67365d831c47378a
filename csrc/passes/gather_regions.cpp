// Where autograd may record, wraps each run of operators that have derivatives in one node: a region. Its body is then
// lowered like any other code, for the calls that record nothing or that the region declines.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "autodiff/tracer.h"
#include "ir/effects.h"
#include "ir/pointwise.h"
#include "passes/circumstances.h"
#include "passes/grad_modes.h"
#include "passes/overwrites.h"
#include "passes/signature.h"

namespace torchscribe {
namespace {

using autodiff::Part;
using Operands = Effects::Operands;

// A region's gradients arrive together, so a long one would delay DistributedDataParallel. But `autograd.grad` needs
// its whole path in one.
constexpr size_t kMaxMembers = 160, kMaxMembersBeforeGrad = 2048;

bool is_grad(const Node& node) { return node.op->intrinsic == Intrinsic::Grad; }
bool is_in_place(const Node& node) { return autodiff::out_of_place(*node.op) != nullptr; }
bool makes_zeros(const Operator& op) {
  return op.name == "aten::zeros" || op.name == "aten::zeros_like" || op.name == "aten::new_zeros";
}

// For each variable, whether it is likely to require grad, or to hold a tensor that does. A mistake costs only time.
std::vector<bool> find_tracked(const Function& function, const PassContext& context, const GradModes& modes) {
  std::vector<bool> tracked(function.variables.size());
  bool changed = true;
  const auto mark = [&](VarId var) {
    const Variable& variable = function.variables[var];
    const bool may =
        variable.type.overlaps(Type::of(Kind::Tensor, Kind::Tuple, Kind::List, Kind::Dict, Kind::Object)) &&
        c10::isFloatingType(variable.facts.dtype.value_or(c10::kFloat));
    if (may && !tracked[var]) changed = tracked[var] = true;
  };
  const auto is_tracked = [&](const Operand& operand) { return operand.is_var() && tracked[operand.var()]; };
  if (context.signature->may_require_grad) std::ranges::for_each(function.parameters(), mark);
  while (std::exchange(changed, false)) {
    for (BlockId id = 0; id < std::ssize(function.blocks); ++id) {
      const Block& block = function.blocks[id];
      for (size_t i = 0; i < block.nodes.size(); ++i) {
        const Node& node = block.nodes[i];
        const bool follows = std::ranges::any_of(node.inputs, is_tracked) && node.op->name != "aten::detach" &&
                             !(node.op->is_dispatched() && modes.before(id, i) == false);
        const bool starts = node.op->name == "aten::requires_grad_" || node.op->name == "tensor::set_requires_grad";
        if (follows || starts || (node.op->intrinsic == Intrinsic::StateGet && !context.is_frozen)) {
          std::ranges::for_each(node.outputs, mark);
        }
        if ((starts || (follows && node.op->effects.writes)) && node.inputs[0].is_var()) mark(node.inputs[0].var());
      }
      for_each_edge(block, [&](const Edge& edge) {
        for (size_t i = 0; i < edge.arguments.size(); ++i) {
          if (is_tracked(edge.arguments[i])) mark(function.blocks[edge.target].parameters[i]);
        }
      });
    }
  }
  return tracked;
}

// A tuple of tensors may have been made blocks earlier, or serve several operators. Each gets its own, right before it.
void localize_tuples(Function& function) {
  std::unordered_map<VarId, Node> makers;
  for (const Node& node : function.nodes()) {
    const auto is_tensor = [&](const Operand& x) { return function.type_of(x).is(Kind::Tensor); };
    if (node.op->name == "py::make_tuple" && std::ranges::all_of(node.inputs, is_tensor))
      makers[node.outputs[0]] = node;
  }
  for (Block& block : function.blocks) {
    for (Node& node : std::exchange(block.nodes, {})) {
      for (Operand& input : node.inputs) {
        if (!makers.contains(input.var()) || (!node.op->is_dispatched() && !is_grad(node))) continue;
        Node& copy = block.nodes.emplace_back(makers[input.var()]);
        input = Operand::of(copy.outputs[0] = function.add_variable(function.variables[input.var()]));
      }
      block.nodes.push_back(std::move(node));
    }
  }
  const std::vector<int32_t> uses = count_uses(function);
  for (Block& block : function.blocks) {
    std::erase_if(block.nodes, [&](const Node& node) {
      return node.outputs.size() == 1 && makers.contains(node.outputs[0]) && uses[node.outputs[0]] == 0;
    });
  }
}

class Gatherer {
 public:
  Gatherer(Function& function, const PassContext& context)
      : function_(function),
        context_(context),
        modes_(function, context.grad_enabled),
        tracked_(find_tracked(function, context, modes_)) {}

  bool run() {
    if (std::ranges::count(tracked_, true) == 0) return false;
    const std::vector<std::vector<Overwrite>> overwrites = claim_overwrites(function_, is_in_place);
    for (size_t id = 0; id < overwrites.size(); ++id) {
      for (const auto& [position, readers] : overwrites[id]) {
        claimed_[function_.blocks[id].nodes[position].outputs[0]] = readers.empty();
      }
    }
    observed_ = find_exposed(function_, [&](const Node& node, size_t input) { return use_of(node, input); });
    uses_ = count_uses(function_);
    steady_ = find_steady(function_, context_.is_derived);
    makers_.resize(uses_.size());
    for (const Node& node : function_.nodes()) {
      for (VarId output : node.outputs) makers_[output] = node.op;
    }
    for (BlockId id = 0; id < std::ssize(function_.blocks); ++id) gather(id);
    return true;
  }

 private:
  Operands use_of(const Node& node, size_t input) const {
    if (is_grad(node)) return input == 0 ? Operands::Read : Operands::Exposed;
    const Part part = autodiff::part_of(function_, node);
    if (is_in_place(node)) return input > 0 || claimed_.contains(node.outputs[0]) ? Operands::Read : Operands::Exposed;
    if (part == Part::Helper) return node.op->name_space() == "py" ? Operands::Aliased : Operands::Read;
    return part >= Part::Computation && !node.op->row ? Operands::Read : effects_of(function_, node).operands;
  }

  bool is_made_here(const Operand& operand) const { return operand.is_var() && made_.contains(operand.var()); }

  bool can_join(const Node& node) const {
    const auto any_input = [&](auto&& holds) { return std::ranges::any_of(node.inputs, holds); };
    const bool follows = any_input([&](const Operand& x) { return is_made_here(x); });
    const bool is_tracked = any_input([&](const Operand& x) { return x.is_var() && tracked_[x.var()]; });
    if (is_grad(node)) {
      return context_.takes_gradients && is_made_here(node.inputs[0]) && is_made_here(node.inputs[1]) &&
             std::ranges::all_of(std::span(node.inputs).last(3), &Operand::is_constant);
    }
    const Part part = autodiff::part_of(function_, node);
    if (part == Part::None || (!is_tracked && (members_.empty() || part == Part::Product))) return false;
    if (part == Part::Helper) {
      const auto is_tensor = [&](const Operand& x) { return function_.type_of(x).is(Kind::Tensor); };
      if (node.op->name.starts_with("py::make_")) return follows || any_input(is_tensor);
      return follows && is_tensor(node.inputs[0]) == (node.op->name_space() == "tensor");
    }
    // The items of a list from elsewhere are not known.
    const Operand& first = node.inputs[node.op->name == "aten::einsum"];
    if (!node.op->row && !function_.type_of(first).may_be(Kind::Tensor) && !is_made_here(first)) return false;
    if (context_.signature->autocast && (node.op->name == "aten::einsum" || node.op->name == "aten::tensordot"))
      return false;
    if (part == Part::View) {
      const auto wanders = [&](const Operand& x) {
        return x.is_var() && !steady_[x.var()] && !function_.type_of(x).may_be(Kind::Tensor);
      };
      return !observed_[node.outputs[0]] && !(takes_positions(node) && any_input(wanders));
    }
    if (!is_in_place(node)) return true;
    const auto claim = claimed_.find(node.outputs[0]);
    if (claim == claimed_.end()) return false;
    return is_made_here(node.inputs[0]) || (claim->second && makes_zeros(*makers_[node.inputs[0].var()]));
  }

  void gather(BlockId id) {
    Block& block = function_.blocks[id];
    const bool keeps_order = may_recover(function_, block);
    std::vector<Node> nodes = std::exchange(block.nodes, {});
    auto grads_left = std::ranges::count_if(nodes, is_grad);
    for (size_t i = 0; i < nodes.size(); ++i) {
      Node& node = nodes[i];
      const bool is_full = members_.size() >= (grads_left ? kMaxMembersBeforeGrad : kMaxMembers) && !has_grad_;
      if (is_full && autodiff::part_of(function_, node) == Part::Product) close(block);
      if (members_.size() >= kMaxMembersBeforeGrad) close(block);
      grads_left -= is_grad(node);
      if (modes_.before(id, i) != false && can_join(node)) {
        has_grad_ |= is_grad(node);
        made_.insert(node.outputs.begin(), node.outputs.end());
        for (const Operand& input : node.inputs) {
          if (input.is_var() && tracked_[input.var()]) read_.insert(input.var());
        }
        members_.push_back(std::move(node));
        continue;
      }
      // It may run before the members, unless that changes the order in which a tensor's gradients are added up.
      const bool is_tracked = std::ranges::any_of(node.outputs, [&](VarId var) { return tracked_[var]; });
      const auto waits = [&](const Operand& x) { return is_made_here(x) || (is_tracked && read_.contains(x.var())); };
      const Effects effects = effects_of(function_, node);
      const bool passes = !effects.writes && !has_grad_ && (!keeps_order || effects.raises == Effects::Raises::Never) &&
                          std::ranges::none_of(node.inputs, waits);
      if (!passes) close(block);
      block.nodes.push_back(std::move(node));
    }
    close(block);
  }

  // A view or a container that is used outside is made again there, by eager's operator.
  bool is_remade(const Node& node) const {
    const bool is_size = node.op->name != "py::unpack" && function_.variables[node.outputs[0]].type.is(Kind::Int);
    return !is_grad(node) && autodiff::part_of(function_, node) <= Part::View && !is_size;
  }

  bool is_worthwhile(const std::vector<Node>& members) const {
    int count = 0;
    for (const Node& node : members) {
      const Part part = autodiff::part_of(function_, node);
      if (part >= Part::Computation && tracked_[node.outputs[0]]) count += part > Part::Computation ? 2 : 1;
    }
    return count >= 2;
  }

  void close(Block& block) {
    std::vector<Node> members = std::exchange(members_, {});
    const bool had_grad = std::exchange(has_grad_, false);
    made_ = read_ = {};
    if (!is_worthwhile(members)) return void(std::ranges::move(members, std::back_inserter(block.nodes)));

    std::unordered_map<VarId, int32_t> inner_uses;
    for (const Node& node : members) {
      for (const Operand& input : node.inputs) inner_uses[input.var()] += input.is_var();
    }
    // What nothing uses may be there for the error that it raises.
    std::unordered_set<VarId> needed_after, needed_inside;
    const auto is_used_after = [&](VarId var) { return uses_[var] > inner_uses[var] || needed_after.contains(var); };
    const auto is_used_inside = [&](VarId var) { return needed_inside.contains(var); };
    std::vector<Node> inside, after;
    std::vector<VarId> outputs;
    for (Node& node : members | std::views::reverse) {
      const bool is_unused = std::ranges::none_of(node.outputs, [&](VarId var) { return uses_[var] > 0; });
      const bool leaves = is_unused || std::ranges::any_of(node.outputs, is_used_after), remade = is_remade(node);
      if (leaves && remade) after.push_back(node);
      if (leaves && !remade) outputs.insert(outputs.begin(), node.outputs[0]);
      const bool stays = !remade || std::ranges::any_of(node.outputs, is_used_inside);
      for (const Operand& input : node.inputs) {
        if (leaves && remade) needed_after.insert(input.var());
        if (stays) needed_inside.insert(input.var());
      }
      if (stays) inside.push_back(std::move(node));
    }
    std::ranges::reverse(inside);
    block.nodes.push_back(make_region(std::move(inside), std::move(outputs), had_grad));
    block.nodes.insert(block.nodes.end(), after.rbegin(), after.rend());
  }

  Node make_region(std::vector<Node> members, std::vector<VarId> outputs, bool has_grad) const {
    Node group = make_fusion_group(function_, members, std::move(outputs));
    Region region{*group.body, std::vector<bool>(group.body->variables.size())};
    for (size_t i = 0; i < members.size(); ++i) {
      for (size_t k = 0; k < members[i].outputs.size(); ++k) {
        region.observed[region.body.blocks[0].nodes[i].outputs[k]] = observed_[members[i].outputs[k]];
      }
    }
    // If the path of a gradient turns out to leave the region, the engine takes it through the regions inside.
    Function body = region.body;
    const Signature any_tensors;
    PassContext inner = context_;
    inner.signature = &any_tensors, inner.grad_enabled.reset(), inner.takes_gradients = false;
    lower(body, inner, /*with_regions=*/has_grad);
    group.body = std::make_shared<const Function>(std::move(body));
    group.region = std::make_shared<const Region>(std::move(region));
    return group;
  }

  Function& function_;
  const PassContext& context_;
  const GradModes modes_;
  // By variable:
  const std::vector<bool> tracked_;
  std::vector<bool> observed_, steady_;
  std::vector<int32_t> uses_;
  std::vector<const Operator*> makers_;
  std::unordered_map<VarId, bool> claimed_;  // results of overwrites, and whether nothing had read the target

  // Of the region that is open:
  std::vector<Node> members_;
  std::unordered_set<VarId> made_, read_;
  bool has_grad_ = false;
};

}  // namespace

bool gather_regions(Function& function, const PassContext& context) {
  if (!context.signature || !may_be_recorded(function, context)) return false;
  localize_tuples(function);
  return Gatherer(function, context).run();
}

}  // namespace torchscribe
