// The steps that derivatives are written with, and the rules that trace a region's operators.
#pragma once

#include <string_view>

#include "autodiff/trace.h"

namespace torchscribe::autodiff {

// Pointwise operators, by their rows in ops/.

Traced pointwise(const Operator& op, Arguments arguments);
Traced apply(std::string_view name, Arguments arguments);  // as "exp" or "pow.Tensor_Scalar"
// One of the two may be a number.
Traced operator+(const Argument& a, const Argument& b);
Traced operator-(const Argument& a, const Argument& b);
Traced operator*(const Argument& a, const Argument& b);
Traced operator/(const Argument& a, const Argument& b);
Traced operator&(Traced a, Traced b);
Traced operator-(Traced x);

// Python's `x * 2` and `x / 2` pass the number as a tensor, which autograd saves. PyTorch's derivatives pass theirs as
// numbers, and so do the operators above in a recorded pass: as `multiply.Scalar` and `true_divide.Scalar`.
bool saves_its_factor(const Step& step);
Traced compare(std::string_view name, Traced a, const Argument& b);  // as "lt"
Traced where(Traced condition, const Argument& a, const Argument& b);
Traced cast(Traced x, c10::ScalarType dtype);
Traced full(const Shape& shape, int64_t value, c10::ScalarType dtype);
// For a recorded pass: an operator that keeps PyTorch's own node, whose higher derivatives no plain formula matches.
Traced left_to_eager(std::string_view name, Arguments arguments, Traced like);

// Views

Traced select(Traced x, int64_t dim, Size position);
Traced narrow(Traced x, int64_t dim, Size start, Size length);
Traced unsqueeze(Traced x, int64_t dim);
Traced squeeze(Traced x, int64_t dim);
Traced permute(Traced x, const Dims& order);
Traced transpose(Traced x, int64_t a, int64_t b);
Traced expand(Traced x, const Shape& shape);
Traced reshape(Traced x, const Shape& shape);
Traced contiguous(Traced x);
Traced row_major(Traced x);  // the same values, where it does not matter whether they are a copy
Traced with_row_major_gradient(Traced x);
Traced alias(Traced x);
Traced detach(Traced x);
Traced concatenate(const std::vector<Traced>& pieces, int64_t dim, bool stacks);

// Reductions and products

Traced sum(Traced x, const Dims& dims, bool keep);
// The gradient of an operand that was broadcast from `shape`.
Traced sum_to(Traced x, const Shape& shape);
Traced matmul(Traced a, Traced b);
Traced batched_matmul(Traced a, Traced b);  // whose gradients are row-major, as those of `bmm` are

// What a node can be in a region.
enum class Part : uint8_t {
  None,
  Helper,  // gives sizes or a container
  View,
  Computation,
  // These gain from a region even alone.
  Indexing,
  Product,
};

struct Rule {
  std::string_view name;
  Part part;
  Argument (*trace)(const Operator&, const Arguments&);
  bool (*admits)(const Function&, const Node&) = nullptr;  // one that cannot be traced gives up its whole region
};
std::span<const Rule> contraction_rules();
std::span<const Rule> helper_rules();
std::span<const Rule> product_rules();
std::span<const Rule> reduction_rules();
std::span<const Rule> scatter_rules();
std::span<const Rule> view_rules();

// For rules whose result has the dtype of all their tensors.
c10::ScalarType shared_float(const Arguments& arguments);

}  // namespace torchscribe::autodiff
