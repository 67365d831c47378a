// Reads the settings and frozen weights of an operator that holds a whole layer.
#pragma once

#include <algorithm>

#include "layers/linear.h"
#include "layers/plain.h"
#include "passes/pipeline.h"

namespace torchscribe {

// An argument that is not as required gives an empty result and clears `fits`.
struct FrozenArguments {
  const Function& function;
  const Node& node;
  DerivedObjects& derived;
  bool fits = true;

  Operand operand(std::string_view name) {
    const auto found = std::ranges::find(node.op->arguments, name, &Operator::Argument::name);
    fits &= found != node.op->arguments.end();
    return fits ? node.inputs[found - node.op->arguments.begin()] : Operand();
  }

  double number(std::string_view name) {
    const Value value = operand(name).constant();
    fits &= value.is_real();
    return fits ? value.as_float() : 0;
  }

  // A negative size stands for any.
  at::Tensor tensor(const Operand& input, c10::IntArrayRef sizes) {
    const at::Tensor* found = input.is_var() ? layers::plain_tensor(function.variables[input.var()].constant) : nullptr;
    fits &= found && std::ranges::equal(sizes, found->sizes(), [](int64_t a, int64_t b) { return a < 0 || a == b; });
    return fits ? *found : at::Tensor();
  }
  at::Tensor tensor(std::string_view name, c10::IntArrayRef sizes) { return tensor(operand(name), sizes); }

  // The bias may be None.
  std::shared_ptr<const layers::Weights> weights(const Operand& matrix, const Operand& bias, int64_t columns,
                                                 int64_t depth) {
    const bool has_bias = bias.is_var() || !bias.constant().is_none();
    auto source = matrix.is_var() ? layers::Weights::Source::of(function.variables[matrix.var()], true) : std::nullopt;
    fits &= source && source->memory().is_cpu() && source->dtype() == c10::kFloat &&
            (columns < 0 || source->columns() == columns) && (depth < 0 || source->depth() == depth);
    if (fits && has_bias) source->bias = tensor(bias, {columns});
    if (!fits) return nullptr;
    return derived.get<layers::Weights>(source->key(), [&] { return std::make_shared<layers::Weights>(*source); });
  }
  std::shared_ptr<const layers::Weights> weights(std::string_view matrix, std::string_view bias, int64_t columns,
                                                 int64_t depth) {
    return weights(operand(matrix), operand(bias), columns, depth);
  }
};

}  // namespace torchscribe
