#include "autodiff/trace.h"

#include <algorithm>

#include "autodiff/steps.h"

namespace torchscribe::autodiff {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Trace::Scope::Scope(Trace& trace) : outer_(std::exchange(current_trace, &trace)) {}
Trace::Scope::~Scope() { current_trace = outer_; }
Trace& Trace::current() { return *current_trace; }

StepId Trace::base_of(StepId id) const {
  while (steps[id].is_view()) id = steps[id].arguments[0].id;
  return id;
}

Step* Traced::operator->() const { return &Trace::current().steps[id]; }
int64_t Traced::rank() const { return std::ssize((*this)->shape); }
Size Traced::size(int64_t dim) const { return (*this)->shape[wrap_dim(dim, rank())]; }

Argument::Argument(Value value) {
  if (value.is(torchscribe::Kind::Slice)) {
    kind = Kind::Slice;
    items = {value.as_slice().start, value.as_slice().stop, value.as_slice().step};
  } else if (value.is_sequence()) {
    *this = value.as_sequence().items;
  } else {
    constant = std::move(value);
  }
}

Argument::Argument(Size size) {
  if (Trace::current().sizes.is_constant(size.id())) {
    constant = size.example();
  } else {
    kind = Kind::Size, id = size.id();
  }
}

bool Argument::is_constant() const {
  return kind == Kind::Constant || (kind >= Kind::List && std::ranges::all_of(items, &Argument::is_constant));
}

bool Argument::operator==(const Argument& other) const {
  return kind == other.kind && id == other.id && same_constant(constant, other.constant) && items == other.items;
}

Traced Argument::tensor() const {
  fuse_only_if(is_tensor());
  return {id};
}

Size Argument::size() const {
  fuse_only_if(is_integer());
  return kind == Kind::Size ? Size::at(id) : Size(constant.as_int());
}

Shape Argument::sizes() const {
  if (is_integer()) return {size()};
  Shape shape;
  for (const Argument& item : list()) shape.push_back(item.size());
  return shape;
}

double Argument::real() const {
  fuse_only_if(kind == Kind::Constant && constant.is_real());
  return constant.as_float();
}

bool Argument::flag() const {
  fuse_only_if(kind == Kind::Constant && constant.is_bool());
  return constant.as_bool();
}

const Arguments& Argument::list() const {
  fuse_only_if(kind == Kind::List);
  return items;
}

StepIds Step::operands() const {
  StepIds ids;
  for_each_operand([&](StepId id, size_t, size_t) { ids.push_back(id); });
  return ids;
}

void add_defaults(const Operator& op, Arguments& arguments) {
  for (size_t i = arguments.size(); i < op.arguments.size(); ++i) {
    arguments.emplace_back(op.arguments[i].default_value.value());
  }
}

Traced append(Step step) {
  Trace& trace = Trace::current();
  if (step.op) add_defaults(*step.op, step.arguments);
  fuse_only_if(kernels::is_supported(step.dtype));
  if (step.op) {
    step.tracked = trace.grad_enabled && !step.is_flat && c10::isFloatingType(step.dtype) &&
                   std::ranges::any_of(step.operands(), [&](StepId id) { return trace.steps[id].tracked; });
  }
  step.phase = trace.phase, step.location = trace.location;
  trace.steps.push_back(std::move(step));
  return {trace.size() - 1};
}

void Slope::watch(const Argument& value) const {
  if (value.is_tensor()) Trace::current().watched.push_back(value.id);
}

Traced Slope::x_as_it_was() const {
  const Traced x = step().arguments[0].tensor();
  return read(x->snapshot >= 0 ? Traced{x->snapshot} : detach(x));
}

Slope Slope::widened() const {
  Slope slope = *this;
  slope.widens_ = true;
  return slope;
}

Traced Slope::read(Traced tensor) const { return widens_ ? cast(tensor, kernels::computed_in(tensor->dtype)) : tensor; }

}  // namespace torchscribe::autodiff
