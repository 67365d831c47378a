// What a lowering rule works with: one operator's arguments, and expressions that append kernel IR.
#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "kernels/lowering.h"

namespace torchscribe::kernels {

// Thrown by a rule to leave the whole group to eager.
struct Unfusable {};

inline void fuse_only_if(bool condition) {
  if (!condition) throw Unfusable();
}

// A dimension or a position, which may count from the end.
inline int64_t wrap_dim(int64_t dim, int64_t count) {
  fuse_only_if(dim >= -count && dim < count);
  return dim < 0 ? dim + count : dim;
}

// Empty unless the value is an int, or a tuple or list of ints.
std::optional<c10::DimVector> integers_of(const Value& value);

// torch.result_type of tensors and numbers.
class Promotion {
 public:
  void add_tensor(c10::ScalarType dtype, bool has_dims);
  void add_number(const Value& number);
  c10::ScalarType result() const;

 private:
  c10::ScalarType with_dims_ = c10::ScalarType::Undefined, without_dims_ = with_dims_, numbers_ = with_dims_;
};

// A register of the code being built.
class Expr {
 public:
  static Expr append(std::vector<Instruction>& code, const Instruction& instruction) {
    code.push_back(instruction);
    return Expr(code, static_cast<Register>(code.size() - 1));
  }
  Expr(std::vector<Instruction>& code, Register id) : code_(&code), id_(id) {}

  Register id() const { return id_; }
  Element element() const { return (*code_)[id_].element; }

  // These give a result of this expression's element.
  Expr literal(double value) const { return append(*code_, {.element = element(), .literal = value}); }
  Expr apply(Op op) const { return emit(op, element()); }
  Expr apply(Op op, Expr b) const { return emit(op, element(), b.id_); }
  Expr fma(Expr factor, Expr addend) const { return emit(Op::Fma, element(), factor.id_, addend.id_); }
  Expr narrow(c10::ScalarType dtype) const;
  Expr reduce(Op combine) const {
    return append(
        *code_,
        {.op = Op::Reduce, .element = element(), .operands = {id_, kNoRegister, kNoRegister}, .combine = combine});
  }
  Expr extent() const { return append(*code_, {.op = Op::Extent, .element = element()}); }

  Expr position() const { return append(*code_, {.op = Op::Position, .element = Element::I32}); }
  Expr compare(Op op, Expr b) const { return emit(op, Element::Bool, b.id_); }
  Expr select(Expr if_true, Expr if_false) const {
    return emit(Op::Select, if_true.element(), if_true.id_, if_false.id_);
  }
  Expr cast(c10::ScalarType dtype) const;

 private:
  Expr emit(Op op, Element element, Register b = kNoRegister, Register c = kNoRegister) const {
    return append(*code_, {.op = op, .element = element, .operands = {id_, b, c}});
  }

  std::vector<Instruction>* code_;
  Register id_;
};

inline Expr operator+(Expr a, Expr b) { return a.apply(Op::Add, b); }
inline Expr operator-(Expr a, Expr b) { return a.apply(Op::Sub, b); }
inline Expr operator*(Expr a, Expr b) { return a.apply(Op::Mul, b); }
inline Expr operator/(Expr a, Expr b) { return a.apply(Op::Div, b); }
inline Expr operator&(Expr a, Expr b) { return a.apply(Op::And, b); }
inline Expr operator|(Expr a, Expr b) { return a.apply(Op::Or, b); }
inline Expr operator^(Expr a, Expr b) { return a.apply(Op::Xor, b); }
inline Expr operator==(Expr a, Expr b) { return a.compare(Op::Equal, b); }
inline Expr operator!=(Expr a, Expr b) { return a.compare(Op::NotEqual, b); }
inline Expr operator<(Expr a, Expr b) { return a.compare(Op::Less, b); }
inline Expr operator<=(Expr a, Expr b) { return a.compare(Op::LessEqual, b); }
inline Expr operator-(Expr a) { return a.apply(Op::Neg); }
inline Expr operator~(Expr a) { return a ^ a.literal(a.element() == Element::Bool ? 1 : -1); }

// What an operand of the group stands for while it is lowered.
struct Argument {
  int32_t term = Term::kNumber;
  Value value;  // if it is no tensor
  int32_t input = -1;
  std::vector<Argument> items;  // of a tuple or list that the group makes

  bool is_tensor() const { return term != Term::kNumber; }
  bool is_packed() const { return !items.empty(); }
  // Its value in a later run of the group. With no inputs, that in the run that was lowered.
  const Value& read(std::span<const Value> inputs) const { return input < 0 || inputs.empty() ? value : inputs[input]; }
};

// One operator being lowered. Arguments are numbered as in its schema.
class OperatorCall {
 public:
  OperatorCall(Lowered& lowered, std::vector<Argument> arguments, Target target)
      : lowered_(lowered), arguments_(std::move(arguments)), target_(target), first_(lowered.code.size()) {}

  Target target() const { return target_; }
  bool is_tensor(size_t i) const { return arguments_.at(i).is_tensor(); }
  // False for a number, and for a tensor that kernels take as one.
  bool is_on_device(size_t i) const { return is_tensor(i) && !lowered_.terms[arguments_[i].term].on_host; }
  bool is_none(size_t i) const { return !is_tensor(i) && !argument(i).is_packed() && value(i).is_none(); }
  const Argument& argument(size_t i) const { return arguments_.at(i); }
  bool has_dims(size_t i) const { return is_tensor(i) && rank(i) > 0; }
  // For an input of the group, only what lower() promises to depend on may be read from it.
  const Value& value(size_t i) const;
  // Null unless the argument is written in the program.
  const Value* constant(size_t i) const;

  c10::ScalarType dtype(size_t i) const;  // of a tensor
  int64_t rank(size_t i) const;           // of a tensor
  // torch.result_type of tensors and numbers. Arguments that are None do not count.
  c10::ScalarType promote(std::initializer_list<size_t> positions) const;

  // A tensor or a number that broadcasts with the others, converted to `dtype`. The order of calls is the order in
  // which operands have a say in the result's strides.
  Expr operand(size_t i, c10::ScalarType dtype) { return operand(i, dtype, dtype); }
  // The same, where eager promotes to `dtype` but its kernel reads the value with the precision of `read_as`.
  Expr operand(size_t i, c10::ScalarType dtype, c10::ScalarType read_as);
  // Counts a number among the operands, which has a say in the strides but is not read.
  void add_number() { uses_.push_back({}); }
  // A number that is a setting of the operator, with no say in shapes or strides.
  Expr setting(size_t i, c10::ScalarType dtype, bool may_be_nan = true);

  // These each make a term, from the operands read since the last one, and return it. A rule returns its last.
  int32_t result(Expr value, c10::ScalarType dtype, StrideRule rule = StrideRule::Iterator);
  int32_t reduced(Expr value, c10::ScalarType dtype, Axes axes);
  int32_t view(size_t i, int64_t rank, Locate locate, bool is_piece = false);  // of a Join
  int32_t view_in_memory(size_t i, int64_t rank, Locate locate);               // one that depends on the strides
  int32_t copy_unless(ShapeTest is_idle);                                      // a row-major copy of the first argument
  int32_t gather(Term::Kind kind, size_t positions, int64_t rank, Locate locate);  // from the first argument
  int32_t join(const std::vector<int32_t>& pieces, int64_t dim);
  // `locate` narrows the first argument to what position 0 picks.
  int32_t scatter(size_t source, size_t positions, bool wraps, Locate locate);
  int32_t alias(size_t i) const;

  // Makes a term one more argument, and returns its number.
  size_t keep(int32_t term);
  void check(ShapeTest test) { lowered_.checks.push_back(std::move(test)); }
  void add_second_result(int32_t term) { second_result_ = term; }
  int32_t second_result() const { return second_result_; }

 private:
  // A term that has the value of argument `i` itself, and not of its stand-in.
  int32_t copy_of(size_t i, StrideRule rule);

  Lowered& lowered_;
  std::vector<Argument> arguments_;
  Target target_;
  size_t first_;  // the next term's first instruction
  int32_t second_result_ = Term::kNumber;
  c10::SmallVector<Term::Use, 3> uses_;
};

using Rule = int32_t (*)(OperatorCall&);

// An operator that is not pointwise.
struct WideRule {
  std::string_view name;
  Role role;
  Rule rule;
  bool (*admits)(const Node&) = nullptr;  // one member that can never be lowered would leave its whole group unfused
};
std::span<const WideRule> channel_rules();
std::span<const WideRule> loss_rules();
std::span<const WideRule> reduction_rules();
std::span<const WideRule> view_rules();

}  // namespace torchscribe::kernels
