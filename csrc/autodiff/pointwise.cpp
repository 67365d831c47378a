// Steps of the operators that have rows in ops/.
#include "ir/pointwise.h"

#include <ATen/core/function_schema.h>
#include <c10/core/DefaultDtype.h>

#include "autodiff/steps.h"

namespace torchscribe::autodiff {
namespace {

using c10::ScalarType;

ScalarType promote(const Operator& op, const Arguments& arguments) {
  kernels::Promotion promotion;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = op.arguments[i].name;
    const Argument& argument = arguments[i];
    const bool counts = name == "self" || name == "other" || name == "exponent" || name == "min" || name == "max";
    if (!counts || argument.is_none()) continue;
    if (argument.is_tensor()) {
      promotion.add_tensor(argument.tensor()->dtype, argument.tensor().rank() > 0);
    } else {
      promotion.add_number(argument.is_integer() ? Value(0) : argument.constant);
    }
  }
  return promotion.result();
}

ScalarType result_dtype(const Operator& op, const Arguments& arguments) {
  using enum PointwiseRow::Gives;
  const auto floating = [&] {
    const ScalarType dtype = promote(op, arguments);
    return c10::isFloatingType(dtype) ? dtype : c10::get_default_dtype_as_scalartype();
  };
  switch (op.row->gives) {
    case Promoted:
    case PromotedIfFloat: return promote(op, arguments);
    case Floating: return floating();
    case Quotient: return arguments.size() > 2 && !arguments[2].is_none() ? promote(op, arguments) : floating();
    case SharedFloat: return shared_float(arguments);
    case OwnDtype: return arguments[0].tensor()->dtype;
    case Bool: return ScalarType::Bool;
    case AsAsked: break;
  }
  const Argument& asked = arguments[op.row->name == "full_like" ? 2 : 1];
  if (asked.is_tensor()) return asked.tensor()->dtype;
  if (asked.is_none()) return arguments[0].tensor()->dtype;
  fuse_only_if(asked.constant.is(Kind::Dtype));
  return asked.constant.as_dtype();
}

bool is_always_row_major(const Step& step) {
  const std::string_view name = step.op->row->name;
  return name == "masked_fill" || step.op->name == "aten::pow.Scalar" ||
         (name == "clone" && !step.arguments[1].is_none()) ||
         (name == "log_sigmoid" && Trace::current().device.is_cpu());
}

Traced binary(std::string_view name, const Argument& a, const Argument& b) {
  return apply(std::string(name) + (b.is_tensor() ? ".Tensor" : ".Scalar"), {a, b});
}

bool is_recorded_number(const Argument& factor) {
  return !factor.is_tensor() && Trace::current().recording != Trace::Recording::None;
}

}  // namespace

bool saves_its_factor(const Step& step) {
  constexpr std::string_view kNames[] = {"aten::mul.Tensor",        "aten::mul.Scalar", "aten::multiply.Tensor",
                                         "aten::div.Tensor",        "aten::div.Scalar", "aten::div.Tensor_mode",
                                         "aten::true_divide.Tensor"};
  return std::ranges::count(kNames, step.op->name) > 0;
}

ScalarType shared_float(const Arguments& arguments) {
  const StepIds tensors = Step{.arguments = arguments}.operands();
  fuse_only_if(!tensors.empty());
  const ScalarType dtype = Traced{tensors[0]}->dtype;
  for (StepId id : tensors) fuse_only_if(Traced{id}->dtype == dtype && c10::isFloatingType(dtype));
  return dtype;
}

Traced pointwise(const Operator& op, Arguments arguments) {
  add_defaults(op, arguments);
  const ScalarType dtype = result_dtype(op, arguments);
  if (op.row->name == "type_as") return cast(arguments[0].tensor(), dtype);
  if (op.row->name == "to" && arguments[0].tensor()->dtype == dtype) return arguments[0].tensor();
  Step step{&op, std::move(arguments), dtype, {}, Nature::Pointwise, Layout::Contiguous, op.row->derivative};
  step.is_flat = op.row->name.ends_with("_like");
  step.for_each_operand([&](StepId id, size_t i, size_t) {
    // A tensor in the place of a number is read at once, which autograd does not follow.
    fuse_only_if(op.schema->arguments()[i].type()->str().starts_with("Tensor"));
    step.shape = broadcast(step.shape, Traced{id}->shape);
    if (Traced{id}->layout == Layout::Unknown) step.layout = Layout::Unknown;
  });
  if (is_always_row_major(step)) step.layout = Layout::Contiguous;
  return append(std::move(step));
}

Traced apply(std::string_view name, Arguments arguments) {
  return pointwise(get_operator("aten::" + std::string(name)), std::move(arguments));
}

Traced operator+(const Argument& a, const Argument& b) { return a.is_tensor() ? binary("add", a, b) : b + a; }
Traced operator&(Traced a, Traced b) { return apply("logical_and", {a, b}); }
Traced operator-(Traced x) { return apply("neg", {x}); }

Traced operator-(const Argument& a, const Argument& b) {
  return a.is_tensor() ? binary("sub", a, b) : binary("rsub", b, a);
}

Traced operator*(const Argument& a, const Argument& b) {
  return a.is_tensor() ? binary(is_recorded_number(b) ? "multiply" : "mul", a, b) : b * a;
}

Traced operator/(const Argument& a, const Argument& b) {
  return a.is_tensor() ? binary(is_recorded_number(b) ? "true_divide" : "div", a, b) : apply("reciprocal", {b}) * a;
}

Traced compare(std::string_view name, Traced a, const Argument& b) { return binary(name, a, b); }

Traced where(Traced condition, const Argument& a, const Argument& b) {
  return apply(!a.is_tensor()  ? "where.ScalarSelf"
               : b.is_tensor() ? "where.self"
                               : "where.ScalarOther",
               {condition, a, b});
}

Traced cast(Traced x, ScalarType dtype) { return apply("to.dtype", {x, dtype}); }

// It is the fill of a view, so that kernels take it in.
Traced full(const Shape& shape, int64_t value, ScalarType dtype) {
  const Traced zero = append({.dtype = ScalarType::Float, .nature = Nature::Constant, .layout = Layout::Contiguous});
  return apply("full_like", {expand(zero, shape), value, dtype});
}

Traced left_to_eager(std::string_view name, Arguments arguments, Traced like) {
  return append({&get_operator(name), std::move(arguments), like->dtype, like->shape});
}

}  // namespace torchscribe::autodiff
