// Stand-ins for the operators of nn.LSTM, nn.GRU, nn.RNN and their cells, over packed weights.
#pragma once

#include "dense/cells.h"
#include "layers/linear.h"

namespace torchscribe::layers {

struct Recurrence {
  struct Direction {
    std::shared_ptr<const Weights> of_input, of_hidden;
  };

  dense::Cell cell;
  Operand input, state;               // as locate() gives them
  std::vector<Direction> directions;  // layer by layer
  bool is_single_step = false;        // a cell's operator, whose tensors lack the dimensions of time and layer
  bool bidirectional = false;
  bool batch_first = false;
};

std::shared_ptr<const NativeKernel> make_recurrent_kernel(Recurrence recurrence);

}  // namespace torchscribe::layers
