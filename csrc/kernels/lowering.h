// Turns the body of a fusion group into kernel IR, once the dtypes of its inputs are known.
#pragma once

#include <c10/util/SmallVector.h>

#include <optional>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "kernels/kernel.h"

namespace torchscribe::kernels {

// How eager chooses the strides of a result.
enum class StrideRule : uint8_t {
  Iterator,    // from the strides of all operands, as TensorIterator does
  Preserve,    // as empty_like does
  Contiguous,  // always row-major
};

// One tensor of a group: an input, or the result of an operator.
struct Term {
  static constexpr int32_t kNumber = -1;
  struct Use {
    int32_t term = kNumber;
    bool copied = false;  // eager converts it to another dtype first, which makes it dense
  };

  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Register value = kNoRegister;  // no two terms share one
  int32_t input = -1;            // its position among the group's inputs, if it is one
  bool has_dims = false;
  bool costly = false;
  StrideRule rule = StrideRule::Iterator;
  c10::SmallVector<Use, 3> uses;
};

// A Python number that kernels take as a parameter.
struct NumberSource {
  int32_t input = -1;  // its position among the group's inputs, or -1 for `constant`
  Value constant;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  bool may_be_nan = true;

  // Empty if the number does not fit the dtype. Eager wraps in some operators and raises in others.
  std::optional<Number> read(std::span<const Value> inputs) const;
};

struct Lowered {
  std::vector<Instruction> code;  // its loads name terms, and it has no stores
  std::vector<Term> terms;        // operands come before their users
  std::vector<NumberSource> numbers;
  std::vector<int32_t> results;  // a term for each output; a cast that changes nothing gives its operand's
};

// Whether a node may be a member of a fusion group.
bool is_pointwise(const Node& node);

// For each input of the body, whether lower() looks at its exponent_form().
std::vector<bool> find_exponents(const Function& body);
// Tells apart the few exponents that have code of their own. All others give 0.
int32_t exponent_form(double exponent);

// Empty unless kernels can do exactly what eager does with such inputs, which rules out all that eager rejects.
// The result depends only on the default dtype, the kinds of the inputs, the values of dtype inputs, the forms of
// exponents, and each tensor's dtype and whether it has dimensions.
std::optional<Lowered> lower(const Function& body, std::span<const Value> inputs, Target target);

}  // namespace torchscribe::kernels
