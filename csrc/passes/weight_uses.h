// What a node does with a weight, as far as holding that weight narrow is concerned.
#pragma once

#include "ir/graph.h"

namespace torchscribe {

enum class WeightUse : uint8_t {
  Rows,        // multiplies with each row, as linear does
  Columns,     // multiplies with each column, as matmul does
  Table,       // looks rows up
  Filter,      // convolves with it
  Transposes,  // if it is a matrix
  Describes,   // asks for what a tensor with no memory can tell, such as its dtype
  Other,
};

WeightUse use_of(const Node& node, size_t operand);

}  // namespace torchscribe
