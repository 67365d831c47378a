// The arithmetic between the products of a recurrent layer, for one row of the batch.
#pragma once

#include <cstdint>

#include "dense/isa.h"

namespace torchscribe::dense {

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

struct CellStep {
  Cell cell;
  int64_t size;
  // The two products with their biases. Each holds one run of `size` floats for each gate, in PyTorch's order.
  const float* from_input;
  const float* from_hidden;
  const float* hidden;
  const float* memory;  // of an LSTM
  float* next_hidden;
  float* next_memory;  // may be `memory`
};

TORCHSCRIBE_PER_ISA(void step_cell(const CellStep& step);)

}  // namespace torchscribe::dense
