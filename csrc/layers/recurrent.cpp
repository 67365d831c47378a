#include "layers/recurrent.h"

#include <ATen/Parallel.h>

#include <algorithm>

#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

// The inputs' products of this many steps are made together, and stay in the cache until they are used.
constexpr int64_t kBlockRows = 192;
constexpr int64_t kMinCellsForThread = 2048;

// Rows of floats by step and by place in the batch.
template <typename Float>
struct Sequence {
  Float* data = nullptr;
  int64_t step_stride = 0, row_stride = 0;

  Float* at(int64_t step, int64_t row = 0) const { return data + step * step_stride + row * row_stride; }
};

// One direction of one layer.
struct Pass {
  dense::Cell cell;
  const Recurrence::Direction& weights;
  int64_t steps, batch;
  bool backwards;
  Sequence<const float> input;
  Sequence<float> output;
  const float *first_hidden, *first_memory;
  float* last_memory;

  void run() const {
    dense::Product of_input = weights.of_input->packed().product(), of_hidden = weights.of_hidden->packed().product();
    const int64_t size = of_hidden.depth, width = of_hidden.columns;
    const bool rows_join = batch == 1 || input.step_stride == batch * input.row_stride;
    const int64_t block = rows_join ? std::clamp<int64_t>(kBlockRows / batch, 1, steps) : 1;
    const at::Tensor scratch = new_floats({(block + 1) * batch * width});
    of_hidden.c = static_cast<float*>(scratch.mutable_data_ptr());
    of_input.c = of_hidden.c + batch * width;
    of_input.c_stride = of_hidden.c_stride = width;
    of_input.a_stride = batch == 1 ? input.step_stride : input.row_stride;
    of_hidden.rows = batch, of_hidden.a = first_hidden, of_hidden.a_stride = size;
    const float* memory = first_memory;
    const auto step_cell = TORCHSCRIBE_HOST_ISA(step_cell);

    for (int64_t done = 0; done < steps; done += block) {
      const int64_t count = std::min(block, steps - done), first = backwards ? steps - done - count : done;
      of_input.rows = count * batch, of_input.a = input.at(first);
      for (int64_t index = 0; index < count; ++index) {
        const dense::Product products[] = {of_hidden, of_input};
        dense::multiply_in_parallel({products, index == 0 ? 2u : 1u});
        const int64_t within = backwards ? count - 1 - index : index;
        at::parallel_for(0, batch, kMinCellsForThread / size + 1, [&](int64_t row, int64_t end) {
          for (; row < end; ++row) {
            step_cell({.cell = cell,
                       .size = size,
                       .from_input = of_input.c + (within * batch + row) * width,
                       .from_hidden = of_hidden.c + row * width,
                       .hidden = of_hidden.a + row * of_hidden.a_stride,
                       .memory = memory ? memory + row * size : nullptr,
                       .next_hidden = output.at(first + within, row),
                       .next_memory = memory ? last_memory + row * size : nullptr});
          }
        });
        of_hidden.a = output.at(first + within), of_hidden.a_stride = output.row_stride;
        memory = last_memory;
      }
    }
  }
};

const float* floats_of(const at::Tensor* tensor, int64_t offset = 0) {
  return tensor ? static_cast<const float*>(tensor->const_data_ptr()) + offset : nullptr;
}
float* writable(const at::Tensor& tensor, int64_t offset = 0) {
  return tensor.defined() ? static_cast<float*>(tensor.mutable_data_ptr()) + offset : nullptr;
}

class RecurrentKernel final : public NativeKernel {
 public:
  explicit RecurrentKernel(Recurrence recurrence) : layer_(std::move(recurrence)) {}

  Layer layer() const override { return {Layer::Kind::Recurrence, layer_.directions[0].of_input->format()}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const at::Tensor* input = plain_tensor(value_of(layer_.input, inputs));
    if (!input || !modes_are_plain() || input->dim() != (layer_.is_single_step ? 2 : 3) ||
        input->sizes().back() != layer_.directions[0].of_input->packed().depth()) {
      return false;
    }
    const int64_t batch = input->size(layer_.is_single_step || layer_.batch_first ? 0 : 1);
    const int64_t all_sizes[] = {std::ssize(layer_.directions), batch, size()};
    const c10::IntArrayRef sizes = c10::IntArrayRef(all_sizes).slice(layer_.is_single_step);
    const auto state_of = [&](const Value& value) {
      const at::Tensor* tensor = plain_tensor(value);
      return tensor && tensor->sizes() == sizes && tensor->is_contiguous() ? tensor : nullptr;
    };
    const Value& state = value_of(layer_.state, inputs);
    const bool has_memory = layer_.cell == dense::Cell::Lstm;
    if (has_memory && (!state.is_sequence() || state.as_sequence().items.size() != 2)) return false;
    const at::Tensor* hidden = state_of(has_memory ? state.as_sequence().items[0] : state);
    const at::Tensor* memory = has_memory ? state_of(state.as_sequence().items[1]) : nullptr;
    if (!hidden || (has_memory && !memory)) return false;

    const at::Tensor last_hidden = new_floats(sizes), last_memory = has_memory ? new_floats(sizes) : at::Tensor();
    if (layer_.is_single_step) {
      const at::Tensor rows = input->stride(1) == 1 ? *input : input->contiguous();
      Pass{layer_.cell,
           layer_.directions[0],
           /*steps=*/1,
           batch,
           /*backwards=*/false,
           {floats_of(&rows), 0, rows.stride(0)},
           {writable(last_hidden), 0, size()},
           floats_of(hidden),
           floats_of(memory),
           writable(last_memory)}
          .run();
    } else {
      outputs[0] = run_layers(*input, hidden, memory, last_hidden, last_memory);
    }
    outputs[!layer_.is_single_step] = last_hidden;
    if (has_memory) outputs.back() = last_memory;
    return true;
  }

 private:
  int64_t size() const { return layer_.directions[0].of_hidden->packed().depth(); }

  at::Tensor run_layers(const at::Tensor& input, const at::Tensor* hidden, const at::Tensor* memory,
                        const at::Tensor& last_hidden, const at::Tensor& last_memory) const {
    at::Tensor below = (layer_.batch_first ? input.transpose(0, 1) : input).contiguous();
    const int64_t steps = below.size(0), batch = below.size(1), ways = 1 + layer_.bidirectional, width = ways * size();
    for (int64_t first = 0; first < std::ssize(layer_.directions); first += ways) {
      const at::Tensor above = new_floats({steps, batch, width});
      for (int64_t way = 0; way < ways; ++way) {
        const int64_t offset = (first + way) * batch * size();
        const Pass pass{.cell = layer_.cell,
                        .weights = layer_.directions[first + way],
                        .steps = steps,
                        .batch = batch,
                        .backwards = way == 1,
                        .input = {floats_of(&below), batch * below.size(2), below.size(2)},
                        .output = {writable(above, way * size()), batch * width, width},
                        .first_hidden = floats_of(hidden, offset),
                        .first_memory = floats_of(memory, offset),
                        .last_memory = writable(last_memory, offset)};
        pass.run();
        for (int64_t row = 0; row < batch; ++row) {
          std::copy_n(pass.output.at(way ? 0 : steps - 1, row), size(), writable(last_hidden, offset + row * size()));
        }
      }
      below = above;
    }
    if (layer_.batch_first) {
      below.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef{batch, steps, width},
                                                         c10::IntArrayRef{width, batch * width, 1});
    }
    return below;
  }

  Recurrence layer_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_recurrent_kernel(Recurrence recurrence) {
  return std::make_shared<RecurrentKernel>(std::move(recurrence));
}

}  // namespace torchscribe::layers
