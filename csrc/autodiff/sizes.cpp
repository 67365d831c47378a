#include "autodiff/trace.h"

namespace torchscribe::autodiff {
namespace {

using Op = SizeTable::Op;

bool compute(Op op, int64_t a, int64_t b, int64_t& result) {
  switch (op) {
    case Op::Add: return !__builtin_add_overflow(a, b, &result);
    case Op::Sub: return !__builtin_sub_overflow(a, b, &result);
    case Op::Mul: return !__builtin_mul_overflow(a, b, &result);
    case Op::Div: return b > 0 && (result = a / b - (a % b < 0), true);
    default: return result = op == Op::Equal ? a == b : a < b, true;
  }
}

SizeTable& table() { return Trace::current().sizes; }
bool is_always(Size size, int64_t value) { return table().is_constant(size.id()) && size.example() == value; }
Size apply(Op op, Size a, Size b) { return Size::at(table().intern(op, a.id(), b.id())); }

}  // namespace

int32_t SizeTable::add_leaf(int64_t example) {
  entries_.push_back({Op::Leaf, leaves_++, 0});
  examples_.push_back(example);
  return static_cast<int32_t>(entries_.size() - 1);
}

int32_t SizeTable::intern(Op op, int64_t a, int64_t b) {
  int64_t example = a;
  if (op != Op::Constant) {
    fuse_only_if(compute(op, examples_[a], examples_[b], example));
    if (is_constant(a) && is_constant(b)) return intern(Op::Constant, example);
  }
  const auto [place, is_new] = known_.try_emplace({op, a, b}, entries_.size());
  if (is_new) entries_.push_back({op, a, b}), examples_.push_back(example);
  return place->second;
}

bool SizeTable::evaluate(std::span<const int64_t> leaves, Integers& values) const {
  values.resize_for_overwrite(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto& [op, a, b] = entries_[i];
    if (op <= Op::Constant) {
      values[i] = op == Op::Leaf ? leaves[a] : a;
    } else if (!compute(op, values[a], values[b], values[i]) || (op >= Op::Equal && values[i] != examples_[i])) {
      return false;
    }
  }
  return true;
}

void SizeTable::adopt(std::span<const int64_t> leaves) {
  Integers values;
  fuse_only_if(evaluate(leaves, values));
  examples_ = std::move(values);
}

Size::Size(int64_t constant) : id_(table().intern(Op::Constant, constant)) {}
int64_t Size::example() const { return table().example(id_); }

int64_t Size::fixed() const {
  apply(Op::Equal, *this, example());
  return example();
}

Size operator+(Size a, Size b) { return is_always(a, 0) ? b : is_always(b, 0) ? a : apply(Op::Add, a, b); }
Size operator-(Size a, Size b) { return is_always(b, 0) ? a : apply(Op::Sub, a, b); }
Size operator*(Size a, Size b) { return is_always(a, 1) ? b : is_always(b, 1) ? a : apply(Op::Mul, a, b); }
Size operator/(Size a, Size b) { return is_always(b, 1) ? a : apply(Op::Div, a, b); }
bool operator==(Size a, Size b) { return a.id() == b.id() || apply(Op::Equal, a, b).example(); }
bool operator<(Size a, Size b) { return a.id() != b.id() && apply(Op::Less, a, b).example(); }

Size product_of(std::span<const Size> sizes) {
  Size product = 1;
  for (Size size : sizes) product = product * size;
  return product;
}

Shape broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape shape = a;
  auto size = shape.end() - std::ssize(b);
  for (Size other : b) {
    if (*size == 1) *size = other;
    fuse_only_if(other == 1 || other == *size);
    ++size;
  }
  return shape;
}

}  // namespace torchscribe::autodiff
