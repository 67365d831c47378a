// What a rule for one of aten's operators works with: the facts of its arguments, and arithmetic on dtypes and sizes.
#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>

#include "passes/fact_rules.h"

namespace torchscribe::tensor_rules {

using Dtype = std::optional<c10::ScalarType>;
using Shape = std::optional<std::vector<Size>>;

struct Call {
  const Operator& op;
  std::string_view name;  // without its namespace and overload
  Operands operands;
  c10::ScalarType default_dtype;
  std::vector<const Fact*> tensors;  // all of them, those in lists too
  Value device;                      // if they share one

  const Fact& self() const { return *operands[0]; }
  bool has(std::string_view argument) const {
    return std::ranges::count(op.arguments, argument, &Operator::Argument::name);
  }
  // An argument that this overload lacks is None.
  const Fact& operator[](std::string_view argument) const {
    static const Fact none = Fact::of_constant(Value());
    auto found = std::ranges::find(op.arguments, argument, &Operator::Argument::name);
    return found == op.arguments.end() ? none : *operands[found - op.arguments.begin()];
  }
  Fact result(Dtype dtype, Shape sizes) const { return tensor_fact(dtype, device, std::move(sizes)); }
  Outcome gives(Dtype dtype, Shape sizes) const { return known(result(dtype, std::move(sizes))); }
  Outcome reshaped(Shape sizes) const { return gives(self().dtype, std::move(sizes)); }
  std::optional<int64_t> dim(std::string_view argument, int64_t more = 0) const {
    return self().sizes ? wrap_dim((*this)[argument].as_int(), self().rank() + more) : std::nullopt;
  }
};

bool is_float(Dtype dtype);
// A 0-d tensor counts only if it is of a higher category than the other tensors, and a number only if it is higher yet.
Dtype promote(const Call& in, std::span<const Fact* const> operands);
Dtype promote_arguments(const Call& in);
Dtype to_float(const Call& in, Dtype dtype);
Dtype if_float(Dtype dtype);
Dtype shared_dtype(const Call& in);
Dtype requested_dtype(const Call& in, Dtype otherwise);
// A device with no index stands for whichever is current.
Value requested_device(const Call& in, const Value& otherwise);
Shape broadcast_all(const Call& in);
// The items of an argument that takes a list of ints, or one int.
std::optional<std::span<const Fact>> ints_of(const Fact& list);
Shape sizes_from(const Fact& list);
// The size that makes `others` hold as many elements as `sizes`.
Size quotient(std::vector<Size> sizes, std::span<const Size> others);
Shape with_size(Shape sizes, std::optional<int64_t> dim, Size size);
Shape without_dim(Shape sizes, std::optional<int64_t> dim);
Shape with_new_dim(Shape sizes, std::optional<int64_t> dim, Size size);
Shape rank_only(const Fact& tensor);

}  // namespace torchscribe::tensor_rules
