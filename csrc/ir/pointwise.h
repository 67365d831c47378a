// One row holds all that is known of a pointwise operator of PyTorch's. The rows are in ops/.
#pragma once

#include <initializer_list>
#include <map>

#include "ir/graph.h"

namespace torchscribe {

namespace dense {
enum class Activation : uint8_t;
}
namespace kernels {
class OperatorCall;
}
namespace autodiff {
class Slope;
struct Traced;
}  // namespace autodiff

// How a frozen layer applies the operator to its own result.
struct EpilogueForm {
  dense::Activation activation;
  float low = 0, high = 0;     // of a clamp
  bool keeps_strides = false;  // as empty_like does, where most operators take TensorIterator's
};

struct PointwiseRow {
  // The dtype of the result, whose sizes are those of the operands, broadcast.
  enum class Gives : uint8_t {
    Promoted,
    PromotedIfFloat,  // unknown unless the first is floating
    Floating,         // promoted, and the default dtype for integers
    Quotient,         // that, or promoted if it has a rounding mode
    SharedFloat,      // unknown unless all tensors have one floating dtype
    OwnDtype,
    Bool,
    AsAsked,  // a cast or a fill, which passes/tensor_rules.cpp describes with its other overloads
  };

  std::string_view name;
  std::initializer_list<std::string_view> overloads;  // empty for the one without a name
  Gives gives;
  int32_t (*formula)(kernels::OperatorCall&) = nullptr;  // appends the kernel IR that does what eager's kernel does
  autodiff::Traced (*derivative)(const autodiff::Slope&) = nullptr;  // appends the gradient for one operand
  std::optional<EpilogueForm> (*epilogue)(const Node&) = nullptr;
  Effects::Raises raises = Effects::Raises::OnMisuse;
  Effects::Operands operands = Effects::Operands::Read;
  bool has_joint_derivative = false;  // eager works out all operands' gradients at once, in their order
};

// By an operator's full name, such as "aten::add.Tensor". An in-place form has the row of the plain one.
const std::map<std::string, const PointwiseRow*, std::less<>>& pointwise_rows();

inline std::optional<EpilogueForm> epilogue_form(const Node& node) {
  return node.op->row && node.op->row->epilogue ? node.op->row->epilogue(node) : std::nullopt;
}

}  // namespace torchscribe
