#include "dense/cells.h"

#include "dense/simd/math.h"

namespace torchscribe::dense::TORCHSCRIBE_ISA {

void step_cell(const CellStep& step) {
  for (int64_t j = 0; j < step.size; j += kVectorLanes) {
    const int64_t left = step.size - j;
    const auto read = [&](const float* from, int gate = 0) { return load(from + gate * step.size + j, left); };
    const auto gate = [&](int index) { return read(step.from_input, index) + read(step.from_hidden, index); };
    Vector hidden;
    if (step.cell == Cell::Lstm) {
      const Vector memory = sigmoid_f32(gate(1)) * read(step.memory) + sigmoid_f32(gate(0)) * tanh_f32(gate(2));
      store(step.next_memory + j, memory, left);
      hidden = sigmoid_f32(gate(3)) * tanh_f32(memory);
    } else if (step.cell == Cell::Gru) {
      const Vector fresh = tanh_f32(read(step.from_input, 2) + sigmoid_f32(gate(0)) * read(step.from_hidden, 2));
      hidden = (read(step.hidden) - fresh) * sigmoid_f32(gate(1)) + fresh;
    } else {
      hidden = step.cell == Cell::Tanh ? tanh_f32(gate(0)) : at_least(gate(0), Vector{});
    }
    store(step.next_hidden + j, hidden, left);
  }
}

}  // namespace torchscribe::dense::TORCHSCRIBE_ISA
