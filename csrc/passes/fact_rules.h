// What each operator's results are like, given what its operands are like.
#pragma once

#include <span>
#include <vector>

#include "passes/facts.h"

namespace torchscribe {

// A rule may assume that the node does not raise, unless it says that the node is idle.
struct Outcome {
  std::vector<Fact> results;  // one for each output, or none if nothing is known
  bool idle = false;          // the node cannot raise and changes nothing, so only its results matter
};

inline Outcome known(Fact result) { return {{std::move(result)}}; }
inline Outcome idle(Fact result) { return {{std::move(result)}, true}; }

using Operands = std::span<const Fact* const>;

Outcome primitive_outcome(const Operator& op, Operands operands, size_t outputs, c10::ScalarType default_dtype);
Outcome dispatcher_outcome(const Operator& op, Operands operands, c10::ScalarType default_dtype);

// Whether the operator may give a tensor that already exists other sizes, another dtype or another device.
bool may_reshape_in_place(const Operator& op);

// For the rules.
Fact tensor_fact(std::optional<c10::ScalarType> dtype, Value device, std::optional<std::vector<Size>> sizes);
std::vector<Size> broadcast(const std::vector<Size>& a, const std::vector<Size>& b);
std::optional<int64_t> wrap_dim(std::optional<int64_t> dim, int64_t rank);  // nullopt if it is out of range
Size slice_length(Size size, const Fact& start, const Fact& stop, const Fact& step);

}  // namespace torchscribe
