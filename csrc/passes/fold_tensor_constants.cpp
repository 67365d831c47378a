// Computes views and simple expressions of a frozen program's weights once, such as `weight.t()`, `weight * mask` or
// `up @ down`. The results count as weights, so they can be packed.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ir/effects.h"
#include "layers/plain.h"
#include "passes/circumstances.h"
#include "values/error.h"
#include "values/ivalue_conversion.h"
#include "values/primitive.h"

namespace torchscribe {
namespace {

// Neither autocast nor the default dtype changes what these give for float32 tensors, and they check only shapes.
bool is_foldable(const Operator& op) {
  static const std::unordered_set<std::string_view> kNames = {
      "aten::t",          "aten::transpose",    "aten::permute",      "aten::numpy_T", "aten::mT",
      "aten::view",       "aten::reshape",      "aten::flatten",      "aten::squeeze", "aten::unsqueeze",
      "aten::expand",     "aten::slice",        "aten::select",       "aten::narrow",  "aten::detach",
      "aten::contiguous", "aten::add",          "aten::sub",          "aten::rsub",    "aten::mul",
      "aten::div",        "aten::neg",          "aten::reciprocal",   "aten::sqrt",    "aten::rsqrt",
      "aten::exp",        "aten::log",          "aten::sin",          "aten::cos",     "aten::tanh",
      "aten::sigmoid",    "aten::abs",          "aten::_weight_norm", "aten::chunk",   "aten::split",
      "aten::unbind",     "tensor::view_index", "py::unpack"};
  return kNames.contains(std::string_view(op.name).substr(0, op.name.find('.')));
}

// Autocast would change these.
bool is_product(const Operator& op) {
  return op.name == "aten::matmul" || op.name == "aten::mm" || op.name == "aten::tensordot";
}

// The operands are kept, so that nothing else comes to have the addresses in the key.
struct Folded {
  std::vector<Value> operands;
  std::optional<Value> result;
};

// A product of weights costs much to repeat, so it may hold this many elements more than they do.
constexpr double kProductAllowance = 1 << 20;

double product_size(const Operator& op, std::span<const Value> operands) {
  const at::Tensor &a = operands[0].as_tensor(), &b = operands[1].as_tensor();
  double depth = op.name == "aten::tensordot" || a.dim() == 0 ? 1 : a.size(-1);
  if (op.name == "aten::tensordot" && operands[2].is_sequence()) {
    for (const Value& dim : operands[2].as_sequence().items) {
      if (dim.is_int() && dim.as_int() >= -a.dim() && dim.as_int() < a.dim()) depth *= a.size(dim.as_int());
    }
  }
  return a.numel() / depth * (b.numel() / depth);
}

// A broadcast can make far more than it reads, and so can a copy of an expanded tensor.
bool is_small_enough(const Operator& op, std::span<const Value> operands) {
  int64_t stored = 0;
  std::vector<int64_t> sizes;  // from the last
  for (const Value& operand : operands) {
    if (!operand.is_tensor()) continue;
    const at::Tensor& tensor = operand.as_tensor();
    stored += tensor.storage().nbytes() / sizeof(float);
    sizes.resize(std::max<size_t>(sizes.size(), tensor.dim()), 1);
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) sizes[dim] = std::max(sizes[dim], tensor.size(-1 - dim));
  }
  if (is_product(op)) return operands[1].is_tensor() && product_size(op, operands) <= stored + kProductAllowance;
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies()) <= stored;
}

// Nullopt if the operator raises: it must do that when the program runs.
std::optional<Value> compute(const Node& node, std::span<const Value> operands) try {
  const c10::NoGradGuard no_grad;
  if (node.op->primitive) {
    std::vector<const Value*> pointers;
    for (const Value& operand : operands) pointers.push_back(&operand);
    return node.op->primitive->call(Args(pointers.data(), pointers.size(), node.outputs.size()));
  }
  const c10::FunctionSchema& schema = *node.op->schema;
  std::vector<c10::IValue> stack;
  for (size_t index = 0; index < operands.size(); ++index) {
    stack.push_back(ArgumentConverter(schema, index)(operands[index]));
  }
  c10::Dispatcher::singleton().findSchema(schema.operator_name())->callBoxed(stack);
  return result_converter(schema.returns().at(0))(std::move(stack.at(0)));
} catch (const std::exception&) {
  return std::nullopt;
}

class Folder {
 public:
  Folder(Function& function, const PassContext& context)
      : function_(function),
        derived_(*context.derived),
        exposed_(find_exposed(function)),
        folds_products_(context.signature && !may_autocast(function, context)) {}

  bool run() {
    for (Block& block : function_.blocks) {
      std::erase_if(block.nodes, [&](const Node& node) { return fold(node); });
    }
    // At the start, so that every node can move up past where they were.
    std::vector<Node>& entry = function_.blocks[0].nodes;
    entry.insert(entry.begin(), constants_.begin(), constants_.end());
    return !constants_.empty();
  }

 private:
  bool fold(const Node& node) {
    if (node.inputs.empty() || node.inputs[0].is_constant()) return false;
    if (is_product(*node.op) ? !folds_products_ : !is_foldable(*node.op)) return false;
    const bool unpacks = node.op->name == "py::unpack";
    if (std::ranges::any_of(node.outputs, [&](VarId var) { return exposed_[var]; })) return false;
    if (!unpacks) return node.outputs.size() == 1 && fold_operator(node);
    const auto parts = parts_.find(node.inputs[0].var());
    if (parts == parts_.end() || parts->second.as_sequence().items.size() != node.outputs.size()) return false;
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      constants_.push_back(make_constant(function_, node.outputs[index], parts->second.as_sequence().items[index]));
    }
    return true;
  }

  bool fold_operator(const Node& node) {
    std::vector<Value> operands;
    std::string key = "fold:" + node.op->name;
    for (const Operand& input : node.inputs) {
      const Value& value = input.is_var() ? function_.variables[input.var()].constant : input.constant();
      if (input.is_var() && !layers::plain_tensor(value)) return false;
      key += " " + (input.is_var() ? c10::str(value.identity()) : repr(value));
      operands.push_back(value);
    }
    if (effects_of(function_, node).writes || !is_small_enough(*node.op, operands)) return false;
    const std::optional<Value> result =
        derived_.get<Folded>(key, [&] { return std::make_shared<Folded>(Folded{operands, compute(node, operands)}); })
            ->result;
    if (result && result->is_sequence()) parts_[node.outputs[0]] = *result;
    if (!result || !result->is_tensor()) return false;
    constants_.push_back(make_constant(function_, node.outputs[0], *result));
    return true;
  }

  Function& function_;
  DerivedObjects& derived_;
  const std::vector<bool> exposed_;
  const bool folds_products_;
  std::unordered_map<VarId, Value> parts_;  // what chunk and its like give
  std::vector<Node> constants_;
};

}  // namespace

bool fold_tensor_constants(Function& function, const PassContext& context) {
  const bool has_weights =
      std::ranges::any_of(function.variables, [](const Variable& variable) { return variable.constant.is_tensor(); });
  if (!has_weights || !layers::modes_are_plain() || !Folder(function, context).run()) return false;
  run_pass("remove_dead_code", function, context);
  return true;
}

}  // namespace torchscribe
