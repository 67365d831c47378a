// The table of primitives that are functions of their arguments alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "values/value.h"

namespace torchscribe {

// A call's operands, borrowed from wherever the caller keeps them.
class Args {
 public:
  Args(const Value* const* values, size_t size, size_t outputs = 1)
      : values_(values), size_(static_cast<uint32_t>(size)), outputs_(static_cast<uint32_t>(outputs)) {}

  size_t size() const { return size_; }
  const Value& operator[](size_t index) const { return *values_[index]; }
  size_t outputs() const { return outputs_; }  // how many the node has

 private:
  const Value* const* values_;
  uint32_t size_;
  uint32_t outputs_;
};

// What a call may do, for any operands. A pass that knows the operands' types may narrow this: with
// no mutable container or tensor in reach, nothing of one is read, written or aliased.
namespace effect {
enum : uint32_t {
  kPure = 0,
  kReadsContainers = 1 << 0,  // the contents or attributes of a list, dict, set or object
  kWritesContainers = 1 << 1,
  kReadsTensorData = 1 << 2,
  kWritesTensorData = 1 << 3,
  kReadsTensorMetadata = 1 << 4,  // sizes, strides, dtype, device, autograd state, version
  kWritesTensorMetadata = 1 << 5,
  kReadsModes = 1 << 6,     // grad, inference, autocast, the default dtype: never fold such a call
  kFresh = 1 << 7,          // may return a new mutable object or tensor: never merge two such calls
  kAliasesInput = 1 << 8,   // the result may be, view or hold an operand or something within one
  kCapturesInput = 1 << 9,  // the first operand may afterwards hold or view the others
  // The TypeError for an operand of a kind that the frontend never passes counts as neither of these.
  kRaises = 1 << 10,            // a Python-level error or a check of tensor contents
  kRaisesShapeError = 1 << 11,  // only for a tensor of the wrong shape or layout
};
}  // namespace effect

inline constexpr int kVariadic = -1;

struct Primitive {
  std::string_view name;
  int min_arguments;
  int max_arguments;  // or kVariadic
  // 0: the call returns None. kVariadic: it returns a tuple of Args::outputs() items, one an output.
  int outputs;
  uint32_t effects;
  // The caller has checked the number of arguments. Raises ProgramError, or an error of PyTorch's
  // that current_error() converts.
  Value (*call)(Args);
};

std::span<const Primitive> primitives();

}  // namespace torchscribe
