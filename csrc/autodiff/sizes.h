// Sizes as expressions of a region's inputs, so that one trace serves all calls that answer its questions alike.
#pragma once

#include <c10/util/SmallVector.h>

#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

namespace torchscribe::autodiff {

using Integers = c10::SmallVector<int64_t, 64>;

class SizeTable {
 public:
  // A leaf is a size or an int among the inputs. A comparison has to keep the answer that it first had.
  enum class Op : uint8_t { Leaf, Constant, Add, Sub, Mul, Div, Equal, Less };

  int32_t add_leaf(int64_t example);
  // `a` is a constant's value. Other operands are entries.
  int32_t intern(Op op, int64_t a, int64_t b = 0);

  int64_t example(int32_t id) const { return examples_[id]; }
  bool is_constant(int32_t id) const { return entries_[id].op == Op::Constant; }

  // False if a comparison has another answer for these leaves.
  bool evaluate(std::span<const int64_t> leaves, Integers& values) const;
  // Later comparisons are answered for these leaves, which must pass the earlier ones.
  void adopt(std::span<const int64_t> leaves);

 private:
  struct Entry {
    Op op;
    int64_t a, b;
  };

  std::vector<Entry> entries_;
  Integers examples_;
  std::map<std::tuple<Op, int64_t, int64_t>, int32_t> known_;
  int32_t leaves_ = 0;
};

// An entry of the table of the trace that this thread is writing.
class Size {
 public:
  Size(int64_t constant);
  static Size at(int32_t id) { return Size(id, nullptr); }

  int32_t id() const { return id_; }
  // For choices that change only the speed.
  int64_t example() const;
  // Ties the trace to the present value.
  int64_t fixed() const;

 private:
  Size(int32_t id, std::nullptr_t) : id_(id) {}

  int32_t id_;
};

Size operator+(Size a, Size b);
Size operator-(Size a, Size b);
Size operator*(Size a, Size b);
Size operator/(Size a, Size b);  // rounds down; `b` is positive
bool operator==(Size a, Size b);
bool operator<(Size a, Size b);

using Shape = std::vector<Size>;

Size product_of(std::span<const Size> sizes);
Shape broadcast(const Shape& a, const Shape& b);

}  // namespace torchscribe::autodiff
