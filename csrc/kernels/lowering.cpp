#include "kernels/lowering.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <cmath>
#include <limits>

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

Argument lower_input(Lowered& lowered, const Value& input, int32_t position) {
  if (!input.is_tensor()) return {.value = input, .input = position};
  const at::Tensor& tensor = input.as_tensor();
  const ScalarType dtype = tensor.scalar_type();
  fuse_only_if(is_supported(dtype));
  const auto term = static_cast<int32_t>(lowered.terms.size());
  const Expr load = Expr::append(lowered.code, {.op = Op::Load, .element = element_of(dtype), .index = term});
  lowered.terms.push_back({.dtype = dtype, .value = load.id(), .input = position, .has_dims = tensor.dim() > 0});
  return {.term = term};
}

// A kernel computes only what its results need, so it would miss the error in `(a // b) ** 0`.
bool runs_every_check(const Lowered& lowered) {
  std::vector<bool> needed(lowered.code.size());
  for (int32_t result : lowered.results) needed[lowered.terms[result].value] = true;
  mark_operands(lowered.code, needed);
  return std::ranges::all_of(lowered.code, [&](const Instruction& instruction) {
    return instruction.op != Op::Require || needed[instruction.operands[0]];
  });
}

Lowered lower_or_throw(const Function& body, std::span<const Value> inputs, Target target) {
  Lowered lowered;
  std::vector<Argument> variables(body.variables.size());
  const auto resolve = [&](const Operand& operand) {
    return operand.is_var() ? variables[operand.var()] : Argument{.value = operand.constant()};
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    variables[body.parameters()[i]] = lower_input(lowered, inputs[i], static_cast<int32_t>(i));
  }
  const Block& block = body.blocks.front();
  for (const Node& node : block.nodes) {
    fuse_only_if(is_pointwise(node));
    std::vector<Argument> arguments;
    for (const Operand& operand : node.inputs) arguments.push_back(resolve(operand));
    OperatorCall call(lowered, std::move(arguments), target);
    variables[node.outputs.front()] = {.term = find_rule(node.op->name)(call)};
  }
  for (const Operand& operand : block.terminator.operands) {
    fuse_only_if(resolve(operand).is_tensor());
    lowered.results.push_back(resolve(operand).term);
  }
  fuse_only_if(runs_every_check(lowered));
  return lowered;
}

}  // namespace

std::optional<Number> NumberSource::read(std::span<const Value> inputs) const {
  const Value& number = input < 0 ? constant : inputs[input];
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

bool is_pointwise(const Node& node) {
  if (!node.op->is_dispatched() || !find_rule(node.op->name)) return false;
  if (node.op->name == "aten::to.dtype" && !is_plain_cast(node)) return false;
  // One member that can never be lowered would leave its whole group unfused.
  return std::ranges::none_of(node.inputs, [](const Operand& operand) {
    const Value& constant = operand.constant();
    return constant.is(Kind::Complex) || (constant.is(Kind::Dtype) && !is_supported(constant.as_dtype()));
  });
}

std::vector<bool> find_exponents(const Function& body) {
  const std::vector<VarId>& parameters = body.parameters();
  std::vector<bool> exponents(parameters.size());
  for (const Node& node : body.blocks.front().nodes) {
    if (node.op->name != "aten::pow.Tensor_Scalar" || !node.inputs[1].is_var()) continue;
    const auto found = std::ranges::find(parameters, node.inputs[1].var());
    if (found != parameters.end()) exponents[found - parameters.begin()] = true;
  }
  return exponents;
}

int32_t exponent_form(double exponent) {
  constexpr std::array kForms = {0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5};
  const auto found = std::ranges::find(kForms, exponent);
  return found == kForms.end() ? 0 : static_cast<int32_t>(found - kForms.begin()) + 1;
}

std::optional<Lowered> lower(const Function& body, std::span<const Value> inputs, Target target) {
  try {
    return lower_or_throw(body, inputs, target);
  } catch (const Unfusable&) {
    return std::nullopt;
  }
}

}  // namespace torchscribe::kernels
