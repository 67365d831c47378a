// Wraps products with constant weights into native nodes. A node starts at a product, and later nodes move up into it:
// the operators that can run as a product's epilogue, and further products that share an input or use a result.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "cuda_layers/layers.h"
#include "ir/effects.h"
#include "ir/pointwise.h"
#include "layers/linear.h"
#include "layers/plain.h"
#include "passes/circumstances.h"
#include "passes/pipeline.h"
#include "passes/signature.h"

namespace torchscribe {
namespace {

using dense::Activation;
using layers::LinearStep;
using layers::Weights;

// How many other nodes a member may pass. It keeps the pass linear.
constexpr size_t kMaxPassed = 24;

bool is_number(const Operand& operand, double number) {
  return (operand.constant().is_int() || operand.constant().is_float()) && operand.constant().as_float() == number;
}

struct Product {
  VarId input = 0;
  Weights::Source source;
  bool needs_matrix = false;
};

std::optional<Product> match_product(const Function& function, const Node& node) {
  const std::string& name = node.op->name;
  const bool linear = name == "aten::linear", addmm = name == "aten::addmm", mm = name == "aten::mm";
  if (!linear && !addmm && !mm && name != "aten::matmul") return std::nullopt;
  if (addmm && !(is_number(node.inputs[3], 1) && is_number(node.inputs[4], 1))) return std::nullopt;
  const Operand &input = node.inputs[addmm], &matrix = node.inputs[addmm + 1];
  if (matrix.is_constant() || input.is_constant()) return std::nullopt;
  std::optional<Weights::Source> source = Weights::Source::of(function.variables[matrix.var()], linear);
  if (!source || (source->memory().is_cpu() && !layers::may_be_any_floats(function, input))) return std::nullopt;
  if (addmm || (linear && (node.inputs[2].is_var() || !node.inputs[2].constant().is_none()))) {
    const Operand& operand = node.inputs[addmm ? 0 : 2];
    const at::Tensor* bias =
        operand.is_var() ? stand_in::plain_tensor(function.variables[operand.var()].constant) : nullptr;
    if (!bias || bias->dim() != 1 || bias->numel() != source->columns() || bias->scalar_type() != source->dtype() ||
        bias->device() != source->memory().device()) {
      return std::nullopt;
    }
    source->bias = *bias;
  }
  return Product{input.var(), std::move(*source), addmm || mm};
}

bool is_idle_dropout(const Node& node) {
  if (node.op->name != "aten::dropout") return false;
  const Value &rate = node.inputs[1].constant(), &training = node.inputs[2].constant();
  return rate.is_real() && rate.as_float() >= 0 && rate.as_float() <= 1 && training.is_bool() && !training.as_bool();
}

class Group {
 public:
  Group(const Function& function, const std::vector<int32_t>& uses, bool autocasts)
      : function_(function), uses_(uses), autocasts_(autocasts) {}

  // Makes the node a member if it can be one.
  bool take(const Node& node) {
    if (node.body || node.outputs.size() != 1 || !can_move_up(node)) return false;
    if (!take_product(node) && !take_epilogue(node)) return false;
    for (const Operand& input : node.inputs) {
      if (input.is_var()) ++inner_uses_[input.var()];
    }
    nodes_.push_back(node);
    return true;
  }

  // Leaves the node to run after the group. Returns whether it is worth looking further.
  bool pass(const Node& node) {
    passed_.push_back(effects_of(function_, node));
    unavailable_.insert(node.outputs.begin(), node.outputs.end());
    return passed_.size() <= kMaxPassed;
  }

  Node finish(DerivedObjects& derived) && {
    if (is_on_cuda()) return std::move(*this).finish_on_cuda();
    std::vector<VarId> results;
    std::vector<int> outputs;
    for (size_t index = 0; index < members_.size(); ++index) {
      const VarId result = members_[index].result;
      if (inner_uses_[result] == uses_[result]) continue;
      results.push_back(result);
      outputs.push_back(index);
    }
    Node group = make_fusion_group(function_, std::move(nodes_), std::move(results));
    std::vector<LinearStep> steps;
    for (Member& member : members_) {
      LinearStep& step = steps.emplace_back(member.step);
      step.weights =
          derived.get<Weights>(member.source.key(), [&] { return std::make_shared<Weights>(member.source); });
      for (int* value : {&step.input, &step.addend.value, &step.factor.value}) {
        if (*value < 0) continue;
        const int maker = maker_of(*value);
        *value = maker < 0 ? layers::locate(Operand::of(*value), group).var() : group.inputs.size() + maker;
      }
    }
    group.native = layers::make_linear_kernel(std::move(steps), group.inputs.size(), std::move(outputs));
    return group;
  }

 private:
  struct Member {
    LinearStep step;  // with variables for values, until finish()
    Weights::Source source;
    VarId result = 0;
  };

  bool is_on_cuda() const { return !members_.empty() && members_[0].source.memory().is_cuda(); }

  Node finish_on_cuda() && {
    std::vector<VarId> results;
    std::vector<Weights::Source> sources;
    bool needs_matrix = false;
    for (const auto& [step, source, result] : members_) {
      results.push_back(result), sources.push_back(source);
      needs_matrix |= step.needs_matrix;
    }
    Node group = make_fusion_group(function_, std::move(nodes_), std::move(results));
    const LinearStep& first = members_[0].step;
    const int input = layers::locate(Operand::of(first.input), group).var();
    group.native = cuda_layers::make_linear_kernel(std::move(sources), input, needs_matrix, first.epilogue.activation);
    return group;
  }

  // On CUDA, one kernel takes products of one input that are alike.
  bool can_stand_beside(const Product& product) const {
    const auto& [step, source, _] = members_[0];
    if (product.source.memory().device() != source.memory().device()) return false;
    return !is_on_cuda() ||
           (product.input == step.input && !step.has_epilogue() && product.source.depth() == source.depth() &&
            product.source.dtype() == source.dtype() && !product.source.narrow == !source.narrow &&
            product.source.precision() == source.precision());
  }

  bool take_cuda_epilogue(const Node& node, bool in_place) {
    Member& member = members_[0];
    const std::optional<EpilogueForm> form = epilogue_form(node);
    if (!form || nodes_.size() > 1 || autocasts_ || node.inputs[0].var() != member.result) return false;
    const dense::Epilogue epilogue{.activation = form->activation, .low = form->low, .high = form->high};
    const bool keeps_name = in_place && uses_[node.outputs[0]] == 0;
    if (!cuda_layers::suits_epilogue(member.source, epilogue) || (!keeps_name && uses_[member.result] != 1))
      return false;
    member.step.epilogue = epilogue;
    if (!keeps_name) member.result = node.outputs[0];
    return true;
  }

  int maker_of(VarId var) const {
    const auto found = std::ranges::find(members_, var, &Member::result);
    return found == members_.end() ? -1 : found - members_.begin();
  }

  // Whether eager rounds its result, before anything else reads it.
  bool rounds(const Member& member) const { return autocasts_ || member.source.dtype() != c10::kFloat; }

  bool can_move_up(const Node& node) const {
    if (std::ranges::any_of(node.inputs, [&](const Operand& input) { return unavailable_.contains(input.var()); })) {
      return false;
    }
    const Effects effects = effects_of(function_, node);
    return std::ranges::all_of(passed_, [&](const Effects& other) { return can_reorder(effects, other); });
  }

  bool take_product(const Node& node) {
    std::optional<Product> product = match_product(function_, node);
    if (!product || members_.size() == layers::kMaxLinearSteps) return false;
    if (!members_.empty() && !can_stand_beside(*product)) return false;
    if (maker_of(product->input) >= 0 && rounds(members_[maker_of(product->input)])) return false;
    if (!passed_.empty() && maker_of(product->input) < 0 && !inner_uses_.contains(product->input)) return false;
    members_.push_back({{.input = product->input, .needs_matrix = product->needs_matrix},
                        std::move(product->source),
                        node.outputs[0]});
    return true;
  }

  bool take_epilogue(const Node& node) {
    if (!node.op->is_dispatched() || node.inputs.empty()) return false;
    std::string name = node.op->name;
    const size_t end = std::min(name.find('.'), name.size());
    const bool in_place = name[end - 1] == '_';
    if (is_on_cuda()) return take_cuda_epilogue(node, in_place);
    if (in_place) name.erase(end - 1, 1);
    const bool adds = name == "aten::add.Tensor" && is_number(node.inputs[2], 1),
               multiplies = name == "aten::mul.Tensor";

    // Of two members' results, the later takes the operator.
    const bool second = (adds || multiplies) && maker_of(node.inputs[1].var()) > maker_of(node.inputs[0].var());
    const VarId var = node.inputs[second].var();
    const int maker = maker_of(var);
    if (maker < 0 || (in_place && second) || rounds(members_[maker])) return false;
    // What is written in place may keep its name, if no member has read it yet.
    const bool keeps_name = in_place && uses_[node.outputs[0]] == 0 && !inner_uses_.contains(var);
    if (!keeps_name && uses_[var] != 1) return false;

    Member& member = members_[maker];
    LinearStep& step = member.step;
    const bool activated = step.factor || step.epilogue.activation != Activation::None;
    if (adds || multiplies) {
      const Operand& other = node.inputs[!second];
      if (other.var() == var || !suits(other, member) || (adds ? activated || step.addend : bool(step.factor))) {
        return false;
      }
      (adds ? step.addend : step.factor) = {.value = other.var(), .comes_first = second, .in_place = in_place};
    } else if (const std::optional<EpilogueForm> form = epilogue_form(node)) {
      if (activated) return false;
      step.epilogue = {.activation = form->activation, .low = form->low, .high = form->high};
    } else if (!is_idle_dropout(node)) {
      return false;
    }
    if (!keeps_name) member.result = node.outputs[0];
    return true;
  }

  // Whether the operand could be as wide as the member's result. The fuser does better with one that is not.
  bool suits(const Operand& operand, const Member& member) const {
    if (!layers::may_be_plain(function_, operand) || !function_.type_of(operand).is(Kind::Tensor)) return false;
    const std::optional<std::vector<int64_t>>& sizes = function_.variables[operand.var()].facts.sizes;
    return !sizes || (!sizes->empty() &&
                      (sizes->back() == TensorFacts::kUnknownSize || sizes->back() == member.source.columns()));
  }

  const Function& function_;
  const std::vector<int32_t>& uses_;
  const bool autocasts_;
  std::vector<Member> members_;
  std::vector<Node> nodes_;
  std::unordered_map<VarId, int32_t> inner_uses_;
  std::vector<Effects> passed_;
  std::unordered_set<VarId> unavailable_;  // the results of the nodes passed
};

}  // namespace

bool pack_linear_layers(Function& function, const PassContext& context) {
  const std::vector<int32_t> uses = count_uses(function);
  const bool in_order = may_be_recorded(function, context), autocasts = may_autocast(function, context);
  bool changed = false;
  for (Block& block : function.blocks) {
    std::vector<Node>& nodes = block.nodes;
    for (size_t first = 0; first < nodes.size(); ++first) {
      if (!nodes[first].op || !match_product(function, nodes[first])) continue;
      Group group(function, uses, autocasts);
      for (size_t index = first; index < nodes.size(); ++index) {
        if (!nodes[index].op) continue;
        if (group.take(nodes[index])) {
          nodes[index].op = nullptr;
        } else if (!group.pass(nodes[index]) || (in_order && nodes[index].op->is_dispatched())) {
          break;
        }
      }
      nodes[first] = std::move(group).finish(*context.derived);
      changed = true;
    }
    std::erase_if(nodes, [](const Node& node) { return !node.op; });
  }
  return changed;
}

}  // namespace torchscribe
