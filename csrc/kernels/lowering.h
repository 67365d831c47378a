// Turns the body of a fusion group into kernel IR, once the dtypes of its inputs are known.
#pragma once

#include <c10/util/DimVector.h>
#include <c10/util/SmallVector.h>

#include <functional>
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
  Same,        // exactly the operand's, for a piece of a Join, which has no memory of its own
  Overwrite,   // those of the first operand, which an in-place operator writes
};

struct Geometry;
struct Window;

// What is known once a group has its inputs: those, and the geometry of the terms so far.
struct Shapes {
  std::span<const Value> inputs;
  const std::vector<Geometry>& terms;
};
using ShapeTest = std::function<bool(const Shapes&)>;
// Narrows a window from the whole of a term to a part of it.
using Locate = std::function<void(Window&, const Shapes&)>;

// The dimensions that a reduction folds.
struct Axes {
  uint64_t dims = 0;  // a bit for each
  bool kept = false;  // they stay in the result, with size 1

  bool has(int64_t dim) const { return dim < 64 && (dims >> dim & 1); }
  int64_t extent(const c10::DimVector& sizes) const;
  c10::DimVector apply(const c10::DimVector& sizes) const;
};

// One tensor of a group: an input, the result of an operator, or a step on the way to one.
struct Term {
  enum class Kind : uint8_t {
    Input,
    Pointwise,
    Reduction,  // of its uses, broadcast together
    View,       // of its use
    Select,     // a view of its first use, at the position that the second holds
    Gather,     // from its first use, at the positions that the second holds
    Index,      // the same, where a negative position counts from the end
    Join,       // its uses are computed side by side in its memory, along `dim`
    Scatter,    // its first use, with the second added at the positions that the third holds
  };
  static constexpr int32_t kNumber = -1;
  struct Use {
    int32_t term = kNumber;
    bool copied = false;  // eager converts it to another dtype first, which makes it dense
  };

  Kind kind = Kind::Pointwise;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Register value = kNoRegister;  // no two terms share one
  int32_t input = -1;            // its position among the group's inputs, if it is one
  int64_t rank = 0;
  bool costly = false;
  StrideRule rule = StrideRule::Iterator;
  c10::SmallVector<Use, 3> uses;
  Axes axes;
  int64_t dim = 0;
  Locate locate;
  ShapeTest is_idle;  // for a copy that eager makes only if it has to
  // A view of a computed term may have a stand-in, which computes the view's elements and has its geometry.
  int32_t stand_in = -1;
  int32_t shaped_like = -1;
  int32_t overwritten = -1;   // the target of an in-place operator. A kernel writes a new tensor instead
  bool wraps = false;         // a scatter takes negative positions
  bool is_dissolved = false;  // a Join whose only user takes its pieces instead
  bool is_read = false;       // a result follows from its value
  bool on_host = false;       // a 0-d input on the CPU among CUDA tensors, which kernels take as a number
};

// A Python number or a tensor on the host, which kernels take as a parameter.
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
  std::vector<ShapeTest> checks;  // eager raises, or does something else, unless they hold
  std::vector<int32_t> results;   // a term for each output; a cast that changes nothing gives its operand's
};

// What a node can be in a fusion group.
enum class Role : uint8_t {
  None,
  Pointwise,
  Reduction,
  Compound,  // several passes over a row, so it gains from a kernel even alone
  Scatter,   // likewise; on the CPU only
  Join,
  // The results of the rest may be used only inside their group.
  View,
  Gather,
  Split,  // gives a tuple of views
  Piece,  // takes from such a tuple
  Pack,   // makes the list for a Join or the index for a Gather
};
Role role_of(const Node& node);
inline bool is_pointwise(const Node& node) { return role_of(node) == Role::Pointwise; }
// Such a node belongs in a group only if nothing else can see the tensor that it writes: see passes/overwrites.h.
inline bool is_in_place(const Node& node) {
  return (node.op->effects.writes & Effects::kTensors) && is_pointwise(node);
}
// zeros_like and its kin.
bool is_fill(const Node& node);

// What matters about an input of a group that is no tensor, besides its kind.
enum class Reading : uint8_t {
  Kind,
  Exponent,  // its exponent_form()
  Whole,     // it may decide a shape
};
std::vector<Reading> find_readings(const Function& body);
// Tells apart the few exponents that have code of their own. All others give 0.
int32_t exponent_form(double exponent);

// Empty unless kernels can do exactly what eager does with such inputs, which rules out all that eager rejects.
// The result depends only on the default dtype, each tensor's dtype, rank and device, the values of dtype inputs, the
// forms of exponents, and the kinds of the other inputs and of their items.
std::optional<Lowered> lower(const Function& body, std::span<const Value> inputs, Target target);

}  // namespace torchscribe::kernels
