// Wraps each run of frozen convolutions, with the layers between them, into one node that a network kernel runs.
// The members keep their order, and write only tensors that other members made.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "conv/matching.h"
#include "conv/network_kernel.h"
#include "ir/effects.h"
#include "layers/plain.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

using conv::ImageId;
using conv::Match;
using Kind = conv::Operation::Kind;

std::shared_ptr<const conv::Filter> share_filter(const Match& convolution, const Match* norm, DerivedObjects& derived) {
  conv::Affine after = convolution.affine;
  for (size_t c = 0; norm && c < after.factors.size(); ++c) {
    after.factors[c] = norm->affine.factors[c];
    after.offsets[c] = after.offsets[c] * after.factors[c] + norm->affine.offsets[c];
  }
  // The filter holds the weight, so no other tensor can get its address.
  std::string key = "filter:" + std::to_string(reinterpret_cast<uintptr_t>(convolution.weight.unsafeGetTensorImpl())) +
                    ":" + std::to_string(convolution.groups) + (norm ? "+" : "-");
  conv::Filter::Spread spread;
  if (convolution.interleaving) {
    spread = {convolution.interleaving->y.stride, convolution.interleaving->x.stride};
    key += c10::str("/", (*spread)[0], "/", (*spread)[1], ":");
  }
  for (const std::vector<double>* values : {&after.factors, &after.offsets}) {
    key.append(reinterpret_cast<const char*>(values->data()), values->size() * sizeof(double));
  }
  return derived.get<conv::Filter>(
      key, [&] { return std::make_shared<conv::Filter>(convolution.weight, convolution.groups, after, norm, spread); });
}

class Stretch {
 public:
  Stretch(const Function& function, const std::vector<int32_t>& uses) : function_(function), uses_(uses) {}

  // Takes the first of `rest`, or the first two for a list and its `cat`. Returns how many it took.
  size_t take(std::span<Node> rest) {
    const bool is_list = rest[0].op->name == "py::make_list" || rest[0].op->name == "py::make_tuple";
    if (is_list && rest.size() < 2) return 0;
    const Node& node = rest[is_list];
    if (nodes_.empty()) {
      network_.is_flat = conv::is_convolution(node, 1);
      if (!network_.is_flat && !conv::is_convolution(node, 2) && !pools_an_image(node)) return 0;
    }
    std::optional<Match> match = conv::match(function_, node, network_.is_flat);
    if (!match || is_list != (match->operation.kind == Kind::Concatenate)) return 0;
    if (is_list && !unpack(rest[0], match->operands)) return 0;
    if (!fits(*match)) return 0;
    add(std::move(*match), node.outputs[0]);
    for (Node& member : rest.first(1 + is_list)) nodes_.push_back(std::move(member));
    return 1 + is_list;
  }

  // Whether the node may run before the members so far.
  bool can_pass(const Node& node) const {
    if (nodes_.empty()) return true;
    const Effects effects = effects_of(function_, node);
    return !effects.writes && effects.raises != Effects::Raises::OnValues &&
           std::ranges::none_of(node.inputs, [&](const Operand& input) { return input.is_var() && made(input.var()); });
  }

  // Appends the stretch's node, if it has members.
  void finish(DerivedObjects& derived, std::vector<Node>& result) && {
    std::unordered_map<VarId, int32_t> inner_uses;
    for (const Node& node : nodes_) {
      for (const Operand& input : node.inputs) inner_uses[input.var()] += input.is_var();
    }
    conv::NetworkKernel::Ports ports;
    std::vector<VarId> outputs;
    for (const Node& node : nodes_) {
      const VarId var = node.outputs[0];
      if (inner_uses[var] == uses_[var]) continue;
      const Tensor& tensor = tensors_[tensor_of_.at(var)];
      const size_t index = std::ranges::find(network_.outputs, tensor.image) - network_.outputs.begin();
      if (index == network_.outputs.size()) {
        network_.outputs.push_back(tensor.image);
        ports.writes.push_back(tensor.writes);
      }
      ports.outputs.push_back(index);
      outputs.push_back(var);
    }
    if (outputs.empty()) return void(std::ranges::move(nodes_, std::back_inserter(result)));

    build_operations(derived);
    Node& group = result.emplace_back(make_fusion_group(function_, std::move(nodes_), std::move(outputs)));
    for (VarId var : inputs_) {
      ports.inputs.push_back(std::ranges::find(group.inputs, var, &Operand::var) - group.inputs.begin());
    }
    group.native = std::make_shared<conv::NetworkKernel>(std::move(network_), std::move(ports));
  }

 private:
  // Several variables name one tensor if in-place operators returned it.
  struct Tensor {
    ImageId image;  // its present contents
    bool made = false;
    bool has_full_rank = false;
    int writes = 0;
  };

  const Tensor* find(VarId var) const {
    const auto found = tensor_of_.find(var);
    return found == tensor_of_.end() ? nullptr : &tensors_[found->second];
  }
  bool made(VarId var) const { return find(var) && find(var)->made; }

  bool pools_an_image(const Node& node) const {
    return (node.op->name == "aten::max_pool2d" || node.op->name == "aten::avg_pool2d") &&
           layers::may_be_plain(function_, node.inputs[0]) &&
           function_.variables[node.inputs[0].var()].facts.rank().value_or(4) == 4;
  }

  bool unpack(const Node& list, std::vector<VarId>& operands) const {
    if (operands[0] != list.outputs[0] || uses_[operands[0]] != 1) return false;
    operands.clear();
    for (const Operand& item : list.inputs) operands.push_back(item.var());
    return std::ranges::all_of(list.inputs, &Operand::is_var);
  }

  // One operand of an unrelated kind would make the whole stretch fall back, so a member must touch a known image.
  bool fits(const Match& match) const {
    const conv::Operation& operation = match.operation;
    if (operation.kind == Kind::Convolve || nodes_.empty()) return true;
    if (operation.in_place || operation.strides == conv::Operation::Strides::OfOperand) {
      if (!made(match.operands[0])) return false;
    }
    const auto may_be_image = [&](VarId var) {
      const TensorFacts& facts = function_.variables[var].facts;
      return facts.dtype.value_or(c10::kFloat) == c10::kFloat && facts.rank().value_or(0) + network_.is_flat <= 4;
    };
    return std::ranges::all_of(match.operands, may_be_image) &&
           std::ranges::any_of(match.operands, [&](VarId var) { return find(var) && find(var)->has_full_rank; });
  }

  void add(Match match, VarId output) {
    conv::Operation& operation = match.operation;
    for (VarId var : match.operands) {
      if (tensor_of_.emplace(var, tensors_.size()).second) {
        tensors_.push_back({.image = network_.images++});
        network_.inputs.push_back(tensors_.back().image);
        inputs_.push_back(var);
      }
      Tensor& tensor = tensors_[tensor_of_[var]];
      tensor.has_full_rank |= operation.kind != Kind::Combine;
      operation.operands.push_back(tensor.image);
    }
    operation.result = network_.images++;
    if (match.interleaving) {
      match.interleaving->operands = {operation.result};
      match.interleaving->result = network_.images++;
    }
    const size_t index = operation.in_place ? tensor_of_[match.operands[0]] : tensors_.size();
    if (!operation.in_place) tensors_.push_back({.made = true, .has_full_rank = true});
    tensors_[index].image = network_.images - 1;
    tensors_[index].writes += operation.in_place;
    tensor_of_[output] = index;
    matches_.push_back(std::move(match));
  }

  // A batch norm is folded into a convolution whose result nothing else sees.
  void build_operations(DerivedObjects& derived) {
    std::vector<std::vector<const Match*>> users(network_.images);
    for (ImageId output : network_.outputs) users[output].push_back(nullptr);
    for (const Match& match : matches_) {
      for (ImageId operand : match.operation.operands) users[operand].push_back(&match);
    }
    std::unordered_set<const Match*> folded;
    for (const Match& match : matches_) {
      if (folded.contains(&match)) continue;
      conv::Operation& operation = network_.operations.emplace_back(match.operation);
      if (operation.kind != Kind::Convolve) continue;
      const Match* norm = users[operation.result].size() == 1 ? users[operation.result][0] : nullptr;
      const bool folds = norm && norm->operation.strides == conv::Operation::Strides::Normalized &&
                         norm->operation.channels == match.weight.size(0) && !conv::holds_small_integers(match.weight);
      operation.filter = share_filter(match, folds ? norm : nullptr, derived);
      if (match.interleaving) network_.operations.push_back(*match.interleaving);
      if (!folds) continue;
      operation.result = norm->operation.result;
      folded.insert(norm);
    }
  }

  const Function& function_;
  const std::vector<int32_t>& uses_;
  std::vector<Node> nodes_;
  std::vector<Match> matches_;
  std::vector<Tensor> tensors_;
  std::unordered_map<VarId, size_t> tensor_of_;
  std::vector<VarId> inputs_;
  conv::Network network_;
};

}  // namespace

bool fuse_convolutions(Function& function, const PassContext& context) {
  if (!context.is_frozen) return false;
  const std::vector<int32_t> uses = count_uses(function);
  bool changed = false;
  for (Block& block : function.blocks) {
    std::vector<Node> result;
    for (std::span<Node> rest = block.nodes; !rest.empty();) {
      Stretch stretch(function, uses);
      while (!rest.empty()) {
        const size_t taken = stretch.take(rest);
        if (!taken && !stretch.can_pass(rest[0])) break;
        if (!taken) result.push_back(std::move(rest[0]));
        changed |= taken > 0;
        rest = rest.subspan(std::max<size_t>(taken, 1));
      }
      std::move(stretch).finish(*context.derived, result);
    }
    block.nodes = std::move(result);
  }
  return changed;
}

}  // namespace torchscribe
