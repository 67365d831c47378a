#include "kernels/operator_call.h"

#include <c10/core/DefaultDtype.h>

#include <algorithm>

#include "kernels/recompute.h"

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;

int category(ScalarType dtype) { return dtype == ScalarType::Bool ? 0 : c10::isFloatingType(dtype) ? 2 : 1; }

ScalarType widen(ScalarType so_far, ScalarType dtype) {
  return so_far == ScalarType::Undefined ? dtype : c10::promoteTypes(so_far, dtype);
}

// A 0-d tensor or a number changes the dtype only if it is of a higher category: bool, integer, floating.
ScalarType outrank(ScalarType strong, ScalarType weak) {
  if (strong == ScalarType::Undefined) return weak;
  return weak != ScalarType::Undefined && category(weak) > category(strong) ? weak : strong;
}

ScalarType dtype_of_number(const Value& number) {
  fuse_only_if(number.is_real());
  if (number.is_float()) return c10::get_default_dtype_as_scalartype();
  return number.is_bool() ? ScalarType::Bool : ScalarType::Long;
}

}  // namespace

std::optional<c10::DimVector> integers_of(const Value& value) {
  if (value.is_int()) return c10::DimVector{value.as_int()};
  if (!value.is_sequence()) return std::nullopt;
  c10::DimVector integers;
  for (const Value& item : value.as_sequence().items) {
    if (!item.is_int()) return std::nullopt;
    integers.push_back(item.as_int());
  }
  return integers;
}

void Promotion::add_tensor(ScalarType dtype, bool has_dims) {
  ScalarType& so_far = has_dims ? with_dims_ : without_dims_;
  so_far = widen(so_far, dtype);
}

void Promotion::add_number(const Value& number) { numbers_ = widen(numbers_, dtype_of_number(number)); }

ScalarType Promotion::result() const {
  const ScalarType result = outrank(with_dims_, outrank(without_dims_, numbers_));
  fuse_only_if(is_supported(result));
  return result;
}

Expr Expr::narrow(ScalarType dtype) const {
  if (dtype == ScalarType::Bool || c10::elementSize(dtype) >= 4) return *this;
  return append(*code_,
                {.op = Op::Narrow, .element = element(), .operands = {id_, kNoRegister, kNoRegister}, .dtype = dtype});
}

Expr Expr::cast(ScalarType dtype) const {
  const Element to = element_of(dtype);
  if (element() == to) return narrow(dtype);
  if (to == Element::Bool) return *this != literal(0);
  if (element() == Element::Bool) {
    const Expr one = append(*code_, {.element = to, .literal = 1});
    return select(one, one.literal(0));
  }
  // Eager takes floats to uint8 by way of int64. Through int32, only a double could end with other low bits.
  if (element() == Element::F64 && dtype == ScalarType::Byte) return emit(Op::Convert, Element::I64).cast(dtype);
  return emit(Op::Convert, to).narrow(dtype);
}

const Value& OperatorCall::value(size_t i) const {
  fuse_only_if(!is_tensor(i) && !arguments_[i].is_packed());
  return arguments_[i].value;
}

const Value* OperatorCall::constant(size_t i) const {
  return is_tensor(i) || arguments_[i].is_packed() || arguments_[i].input >= 0 ? nullptr : &arguments_[i].value;
}

int32_t OperatorCall::alias(size_t i) const {
  fuse_only_if(is_tensor(i));
  return arguments_[i].term;
}

ScalarType OperatorCall::dtype(size_t i) const { return lowered_.terms[alias(i)].dtype; }
int64_t OperatorCall::rank(size_t i) const { return lowered_.terms[alias(i)].rank; }

ScalarType OperatorCall::promote(std::initializer_list<size_t> positions) const {
  Promotion promotion;
  for (size_t i : positions) {
    if (is_tensor(i)) {
      promotion.add_tensor(dtype(i), has_dims(i));
    } else if (!is_none(i)) {
      promotion.add_number(value(i));
    }
  }
  return promotion.result();
}

Expr OperatorCall::operand(size_t i, ScalarType dtype, ScalarType read_as) {
  if (!is_tensor(i)) {
    add_number();
    return setting(i, read_as);
  }
  const int32_t stand_in = lowered_.terms[arguments_[i].term].stand_in;
  const int32_t id = stand_in < 0 ? arguments_[i].term : stand_in;
  const Term& term = lowered_.terms[id];
  // CUDA kernels convert as they load.
  uses_.push_back({term.on_host ? Term::kNumber : id, term.dtype != dtype && target_ == Target::Cpu});
  const Expr loaded(lowered_.code, term.value);
  return term.dtype == read_as ? loaded : loaded.cast(read_as);
}

Expr OperatorCall::setting(size_t i, ScalarType dtype, bool may_be_nan) {
  fuse_only_if(category(dtype_of_number(value(i))) <= category(dtype));
  const int32_t input = arguments_[i].input;
  lowered_.numbers.push_back({input, input < 0 ? value(i) : Value(), dtype, may_be_nan});
  const auto index = static_cast<int32_t>(lowered_.numbers.size() - 1);
  return Expr::append(lowered_.code, {.op = Op::Parameter, .element = element_of(dtype), .index = index});
}

int32_t OperatorCall::result(Expr value, ScalarType dtype, StrideRule rule) {
  fuse_only_if(std::ranges::any_of(uses_, [](const Term::Use& use) { return use.term != Term::kNumber; }));
  const Instruction& last = lowered_.code[value.id()];
  if (last.op != Op::Narrow || last.dtype != dtype) value = value.narrow(dtype);
  if (static_cast<size_t>(value.id()) < first_) value = value.apply(Op::Copy);

  Term term{.dtype = dtype, .value = value.id(), .rule = rule, .uses = uses_};
  for (const Term::Use& use : uses_) {
    if (use.term != Term::kNumber) term.rank = std::max(term.rank, lowered_.terms[use.term].rank);
  }
  for (size_t i = first_; i < lowered_.code.size(); ++i) term.costly |= is_costly(lowered_.code[i].op);
  lowered_.terms.push_back(std::move(term));
  uses_.clear();
  first_ = lowered_.code.size();
  return static_cast<int32_t>(lowered_.terms.size() - 1);
}

int32_t OperatorCall::reduced(Expr value, ScalarType dtype, Axes axes) {
  const int32_t id = result(value, dtype);
  Term& term = lowered_.terms[id];
  term.kind = Term::Kind::Reduction;
  term.axes = axes;
  if (!axes.kept) term.rank -= std::popcount(axes.dims);
  return id;
}

int32_t OperatorCall::copy_of(size_t i, StrideRule rule) {
  fuse_only_if(is_on_device(i));
  uses_.push_back({alias(i)});
  return result(Expr(lowered_.code, lowered_.terms[alias(i)].value), dtype(i), rule);
}

int32_t OperatorCall::view(size_t i, int64_t rank, Locate locate, bool is_piece) {
  const int32_t id = view_in_memory(i, rank, std::move(locate));
  // On the CPU, a stage of its own costs no launch and keeps the vectors contiguous.
  if (target_ == Target::Cuda || is_piece) add_stand_in(lowered_, id);
  first_ = lowered_.code.size();
  return id;
}

int32_t OperatorCall::view_in_memory(size_t i, int64_t rank, Locate locate) {
  fuse_only_if(rank >= 0);
  const int32_t id = copy_of(i, StrideRule::Iterator);
  Term& term = lowered_.terms[id];
  term.kind = Term::Kind::View;
  term.rank = rank;
  term.locate = std::move(locate);
  return id;
}

int32_t OperatorCall::copy_unless(ShapeTest is_idle) {
  const int32_t id = copy_of(0, StrideRule::Contiguous);
  lowered_.terms[id].is_idle = std::move(is_idle);
  return id;
}

int32_t OperatorCall::gather(Term::Kind kind, size_t positions, int64_t rank, Locate locate) {
  fuse_only_if(dtype(positions) == ScalarType::Long || dtype(positions) == ScalarType::Int);
  // Eager fetches a 0-d index from the device and raises if it is out of range, which a kernel cannot do.
  fuse_only_if(target_ == Target::Cpu || is_on_device(positions) == (kind != Term::Kind::Select));
  const int32_t id = view_in_memory(0, rank, std::move(locate));
  lowered_.terms[id].kind = kind;
  lowered_.terms[id].uses.push_back({alias(positions)});
  return id;
}

int32_t OperatorCall::join(const std::vector<int32_t>& pieces, int64_t dim) {
  for (int32_t piece : pieces) uses_.push_back({piece});
  const Term& first = lowered_.terms[pieces.front()];
  const int32_t id = result(Expr(lowered_.code, first.value), first.dtype);
  lowered_.terms[id].kind = Term::Kind::Join;
  lowered_.terms[id].dim = dim;
  return id;
}

int32_t OperatorCall::scatter(size_t source, size_t positions, bool wraps, Locate locate) {
  fuse_only_if(target_ == Target::Cpu && dtype(source) == dtype(0) && rank(positions) > 0);
  fuse_only_if(dtype(0) == ScalarType::Float || dtype(0) == ScalarType::Double);
  fuse_only_if(dtype(positions) == ScalarType::Long || dtype(positions) == ScalarType::Int);
  const int32_t start = copy_of(0, StrideRule::Same), addend = copy_of(source, StrideRule::Contiguous);
  const int32_t id = copy_of(keep(start), StrideRule::Same);
  Term& term = lowered_.terms[id];
  term.kind = Term::Kind::Scatter;
  term.uses.append({{addend}, {alias(positions)}});
  term.wraps = wraps;
  term.locate = std::move(locate);
  return id;
}

size_t OperatorCall::keep(int32_t term) {
  arguments_.push_back({.term = term});
  return arguments_.size() - 1;
}

}  // namespace torchscribe::kernels
