#include "kernels/lowering.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "ir/pointwise.h"
#include "kernels/joins.h"
#include "kernels/operator_call.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;

template <typename Integer>
std::optional<Number> to_narrow_integer(int64_t value) {
  if (!std::in_range<Integer>(value)) return std::nullopt;
  return Number{.i32 = static_cast<int32_t>(value)};
}

template <typename Float>
std::optional<Number> to_narrow_float(const Value& number) {
  const double value = number.as_float();
  if (std::isfinite(value) && std::abs(value) > static_cast<float>(std::numeric_limits<Float>::max())) {
    return std::nullopt;
  }
  const float single = number.is_float() ? static_cast<float>(value) : static_cast<float>(number.as_int());
  return Number{.f32 = static_cast<float>(Float(single))};
}

bool is_plain_cast(const Node& node) {
  const auto is = [&](size_t i, const Value& value) {
    return node.inputs[i].is_constant() && same_constant(node.inputs[i].constant(), value);
  };
  return is(2, false) && is(3, false) && is(4, Value());  // non_blocking, copy and memory_format
}

bool is_plain_copy(const Node& node) {
  const Operand& format = node.inputs[1];
  return format.is_constant() &&
         (format.constant().is_none() || same_constant(format.constant(), c10::MemoryFormat::Contiguous));
}

// The last options are layout, device, pin_memory and memory_format.
bool is_plain_fill(const Node& node) {
  return std::ranges::all_of(std::span(node.inputs).last(4), [](const Operand& option) {
    return option.is_constant() && (option.constant().is_none() || same_constant(option.constant(), false));
  });
}

Argument lower_input(Lowered& lowered, const Value& input, int32_t position, bool among_cuda) {
  if (!input.is_tensor()) return {.value = input, .input = position};
  const at::Tensor& tensor = input.as_tensor();
  const ScalarType dtype = tensor.scalar_type();
  fuse_only_if(is_supported(dtype));
  const auto term = static_cast<int32_t>(lowered.terms.size());
  const bool on_host = among_cuda && tensor.is_cpu();
  Instruction read{.op = Op::Load, .element = element_of(dtype), .index = term};
  if (on_host) {
    read.op = Op::Parameter;
    read.index = static_cast<int32_t>(lowered.numbers.size());
    lowered.numbers.push_back({.input = position, .dtype = dtype});
  }
  lowered.terms.push_back({.kind = Term::Kind::Input,
                           .dtype = dtype,
                           .value = Expr::append(lowered.code, read).id(),
                           .input = position,
                           .rank = tensor.dim(),
                           .on_host = on_host});
  return {.term = term};
}

// Eager's other CUDA operators may reject a tensor on the CPU, or give a result there.
bool takes_host_scalars(std::string_view name) {
  constexpr std::string_view kNames[] = {"aten::add.Tensor", "aten::sub.Tensor", "aten::mul.Tensor", "aten::div.Tensor",
                                         "aten::eq.Tensor",  "aten::ne.Tensor",  "aten::lt.Tensor",  "aten::le.Tensor",
                                         "aten::gt.Tensor",  "aten::ge.Tensor",  "tensor::index"};
  return std::ranges::count(kNames, name) > 0;
}

Value number_in(const at::Tensor& tensor) {
  const c10::Scalar scalar = tensor.item();
  return scalar.isFloatingPoint() ? Value(scalar.toDouble()) : Value(scalar.toLong());
}

// A kernel computes only what its results need, so it would miss the error in `(a // b) ** 0`.
bool runs_every_check(Lowered& lowered) {
  std::vector<bool> needed(lowered.code.size());
  for (int32_t result : lowered.results) needed[lowered.terms[result].value] = true;
  for (const Term& term : lowered.terms) {
    if (term.kind < Term::Kind::Select) continue;
    for (const Term::Use& use : term.uses) needed[lowered.terms[use.term].value] = true;
  }
  mark_operands(lowered.code, needed);
  for (Term& term : lowered.terms) term.is_read = needed[term.value];
  return std::ranges::all_of(lowered.code, [&](const Instruction& instruction) {
    return instruction.op != Op::Require || needed[instruction.operands[0]];
  });
}

const WideRule* find_wide_rule(std::string_view name) {
  static const auto rules = [] {
    std::unordered_map<std::string_view, const WideRule*> by_name;
    for (std::span<const WideRule> table : {channel_rules(), loss_rules(), reduction_rules(), view_rules()}) {
      for (const WideRule& rule : table) by_name[rule.name] = &rule;
    }
    return by_name;
  }();
  const auto found = rules.find(name);
  return found == rules.end() ? nullptr : found->second;
}

class BodyLowerer {
 public:
  BodyLowerer(const Function& body, Target target)
      : body_(body), target_(target), variables_(body.variables.size()), uses_(count_uses(body)) {}

  Lowered lower(std::span<const Value> inputs) && {
    const auto is_cuda = [](const Value& input) { return input.is_tensor() && input.as_tensor().is_cuda(); };
    const bool among_cuda = target_ == Target::Cuda && std::ranges::any_of(inputs, is_cuda);
    for (size_t i = 0; i < inputs.size(); ++i) {
      variables_[body_.parameters()[i]] = lower_input(lowered_, inputs[i], static_cast<int32_t>(i), among_cuda);
    }
    const Block& block = body_.blocks.front();
    for (const Node& node : block.nodes) lower_node(node);
    for (const Argument& result : resolve(block.terminator.operands)) {
      fuse_only_if(result.is_tensor());
      // Only eager's own operators make a tensor that autograd knows for a view.
      const Term& term = lowered_.terms[result.term];
      fuse_only_if(term.kind != Term::Kind::View && term.kind != Term::Kind::Select && !term.is_idle);
      lowered_.results.push_back(result.term);
    }
    fuse_only_if(runs_every_check(lowered_));
    return std::move(lowered_);
  }

 private:
  std::vector<Argument> resolve(const std::vector<Operand>& operands) const {
    std::vector<Argument> arguments;
    for (const Operand& operand : operands) {
      arguments.push_back(operand.is_var() ? variables_[operand.var()] : Argument{.value = operand.constant()});
    }
    return arguments;
  }

  void lower_node(const Node& node) {
    const Role role = role_of(node);
    fuse_only_if(role != Role::None);
    if (role == Role::Pack) {
      variables_[node.outputs.front()].items = resolve(node.inputs);
    } else if (role == Role::Split) {
      splits_[node.outputs.front()] = &node;
    } else if (role == Role::Piece) {
      lower_pieces(node);
    } else {
      OperatorCall call(lowered_, resolve(node.inputs), target_);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        fuse_only_if(!call.is_tensor(i) || call.is_on_device(i) || takes_host_scalars(node.op->name));
      }
      const Rule rule = role == Role::Pointwise ? node.op->row->formula : find_wide_rule(node.op->name)->rule;
      variables_[node.outputs.front()].term = rule(call);
      if (role == Role::Join) made_joins_.insert(node.outputs.front());
      if (node.outputs.size() > 1) variables_[node.outputs[1]].term = call.second_result();
      if (is_in_place(node)) overwrite(call.alias(0), variables_[node.outputs.front()].term);
      if (role == Role::Pointwise && !is_in_place(node)) carry_join(node);
    }
  }

  void carry_join(const Node& node) {
    const auto joined = std::ranges::find_if(node.inputs, [&](const Operand& input) {
      return input.is_var() && uses_[input.var()] == 1 && made_joins_.contains(input.var());
    });
    if (joined == node.inputs.end()) return;
    int32_t& result = variables_[node.outputs.front()].term;
    const int32_t whole = result;
    if (whole != variables_[joined->var()].term) {
      result = apply_to_pieces(lowered_, node.op->row->formula, resolve(node.inputs), joined - node.inputs.begin(),
                               whole, target_);
    }
    if (result != whole) made_joins_.insert(node.outputs.front());
  }

  void overwrite(int32_t target, int32_t result) {
    Term& term = lowered_.terms[result];
    fuse_only_if(term.uses.front().term == target && term.dtype == lowered_.terms[target].dtype);
    term.rule = StrideRule::Overwrite;
    term.overwritten = target;
  }

  void lower_pieces(const Node& node) {
    fuse_only_if(node.inputs[0].is_var() && splits_.contains(node.inputs[0].var()));
    const Node& split = *splits_.at(node.inputs[0].var());
    const bool unpacks = node.inputs.size() == 1;
    for (int64_t piece = 0; piece < std::ssize(node.outputs); ++piece) {
      std::vector<Argument> arguments = resolve(split.inputs);
      arguments.push_back({.value = unpacks ? Value(piece) : node.inputs[1].constant()});
      arguments.push_back({.value = unpacks ? Value(static_cast<int64_t>(node.outputs.size())) : Value()});
      OperatorCall call(lowered_, std::move(arguments), target_);
      variables_[node.outputs[piece]].term = find_wide_rule(split.op->name)->rule(call);
    }
  }

  const Function& body_;
  const Target target_;
  Lowered lowered_;
  std::vector<Argument> variables_;
  std::unordered_map<VarId, const Node*> splits_;
  const std::vector<int32_t> uses_;
  std::unordered_set<VarId> made_joins_;  // not their other names, such as a cast that changes nothing
};

}  // namespace

int64_t Axes::extent(const c10::DimVector& sizes) const {
  int64_t count = 1;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) count *= has(dim) ? sizes[dim] : 1;
  return count;
}

c10::DimVector Axes::apply(const c10::DimVector& sizes) const {
  c10::DimVector result;
  for (int64_t dim = 0; dim < std::ssize(sizes); ++dim) {
    if (kept || !has(dim)) result.push_back(has(dim) ? 1 : sizes[dim]);
  }
  return result;
}

std::optional<Number> NumberSource::read(std::span<const Value> inputs) const {
  const Value& given = input < 0 ? constant : inputs[input];
  const Value number = given.is_tensor() ? number_in(given.as_tensor()) : given;
  if (!may_be_nan && std::isnan(number.as_float())) return std::nullopt;
  switch (dtype) {
    case ScalarType::Double: return Number{.f64 = number.as_float()};
    case ScalarType::Float: return to_narrow_float<float>(number);
    case ScalarType::Half: return to_narrow_float<c10::Half>(number);
    case ScalarType::BFloat16: return to_narrow_float<c10::BFloat16>(number);
    case ScalarType::Long: return Number{.i64 = number.as_int()};
    case ScalarType::Short: return to_narrow_integer<int16_t>(number.as_int());
    case ScalarType::Char: return to_narrow_integer<int8_t>(number.as_int());
    case ScalarType::Byte: return to_narrow_integer<uint8_t>(number.as_int());
    default: return to_narrow_integer<int32_t>(number.as_int());
  }
}

bool is_fill(const Node& node) {
  const std::string& name = node.op->name;
  return name == "aten::zeros_like" || name == "aten::ones_like" || name == "aten::full_like";
}

Role role_of(const Node& node) {
  // One member that can never be lowered would leave its whole group unfused.
  const bool unsupported = std::ranges::any_of(node.inputs, [](const Operand& operand) {
    const Value& constant = operand.constant();
    return constant.is(Kind::Complex) || (constant.is(Kind::Dtype) && !is_supported(constant.as_dtype()));
  });
  if (unsupported || node.outputs.empty() || (node.op->name == "aten::to.dtype" && !is_plain_cast(node)) ||
      (node.op->name == "aten::clone" && !is_plain_copy(node)) || (is_fill(node) && !is_plain_fill(node))) {
    return Role::None;
  }
  if (node.op->row) return node.op->row->formula ? Role::Pointwise : Role::None;
  const WideRule* wide = find_wide_rule(node.op->name);
  return wide && !node.inputs.empty() && (!wide->admits || wide->admits(node)) ? wide->role : Role::None;
}

std::vector<Reading> find_readings(const Function& body) {
  const std::vector<VarId>& parameters = body.parameters();
  std::vector<Reading> readings(parameters.size());
  const auto read = [&](const Operand& operand, Reading reading) {
    const auto found = operand.is_var() ? std::ranges::find(parameters, operand.var()) : parameters.end();
    if (found == parameters.end()) return;
    Reading& so_far = readings[found - parameters.begin()];
    so_far = std::max(so_far, reading);
  };
  for (const Node& node : body.blocks.front().nodes) {
    if (node.op->name == "aten::pow.Tensor_Scalar") read(node.inputs[1], Reading::Exponent);
    if (is_pointwise(node)) continue;
    for (const Operand& input : node.inputs) read(input, Reading::Whole);
  }
  return readings;
}

int32_t exponent_form(double exponent) {
  constexpr std::array kForms = {0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5};
  const auto found = std::ranges::find(kForms, exponent);
  return found == kForms.end() ? 0 : static_cast<int32_t>(found - kForms.begin()) + 1;
}

std::optional<Lowered> lower(const Function& body, std::span<const Value> inputs, Target target) {
  try {
    return BodyLowerer(body, target).lower(inputs);
  } catch (const Unfusable&) {
    return std::nullopt;
  }
}

}  // namespace torchscribe::kernels
