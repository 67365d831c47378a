// Reads dispatcher nodes as operations of a network.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "conv/filter.h"
#include "conv/network.h"
#include "ir/graph.h"

namespace torchscribe::conv {

struct Match {
  Operation operation;          // without its images and its filter
  std::vector<VarId> operands;  // for `cat`, the list
  at::Tensor weight;            // of a convolution
  int64_t groups = 1;
  Affine affine;                          // a convolution's bias, or all that a batch norm does
  std::optional<Operation> interleaving;  // follows a transposed convolution
};

// Empty unless a network can do what the node does, and eager accepts its constant arguments.
std::optional<Match> match(const Function& function, const Node& node, bool flat);

// Whether the node is a convolution over that many dimensions.
bool is_convolution(const Node& node, int dimensions);

}  // namespace torchscribe::conv
