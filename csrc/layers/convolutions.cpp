#include "layers/convolutions.h"

#include <algorithm>
#include <cmath>

#include "layers/depthwise.h"
#include "layers/matrices.h"
#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

const float* floats_of(const at::Tensor& tensor) { return static_cast<const float*>(tensor.const_data_ptr()); }
float* room_in(const at::Tensor& tensor) { return static_cast<float*>(tensor.mutable_data_ptr()); }

// Eager leaves the padding out of its sums, where we multiply by its zeros.
bool is_finite(const at::Tensor& tensor) {
  return std::all_of(floats_of(tensor), floats_of(tensor) + tensor.numel(), [](float x) { return std::isfinite(x); });
}

// One for which eager's result is row-major too.
const at::Tensor* row_major(const Value& value) {
  const at::Tensor* tensor = plain_tensor(value);
  const bool fits = tensor && tensor->dim() == 4 && tensor->is_contiguous() &&
                    tensor->suggest_memory_format() == c10::MemoryFormat::Contiguous;
  return fits ? tensor : nullptr;
}

Depthwise::Pair pair_of(const Value& value) {
  if (value.is_int()) return {value.as_int(), value.as_int()};
  return {value.as_sequence().items.front().as_int(), value.as_sequence().items.back().as_int()};
}

// The region that wrote the call has checked that the sizes fit together.
struct Convolution {
  static std::optional<Convolution> read(const Value& input, const Value& weight, const Value& stride,
                                         const Value& padding, const Value& dilation, const Value& groups) {
    const at::Tensor *x = row_major(input), *w = row_major(weight);
    if (!x || !w || !modes_are_plain() || pair_of(dilation) != Depthwise::Pair{1, 1}) return std::nullopt;
    Depthwise shape{x->size(0),      x->size(1),      {x->size(2), x->size(3)}, {}, {w->size(2), w->size(3)},
                    pair_of(stride), pair_of(padding)};
    bool is_pointwise = groups.as_int() == 1;
    for (int side : {0, 1}) {
      if (shape.padding[side] < 0 || shape.padding[side] >= shape.filter[side] || shape.stride[side] > 4)
        return std::nullopt;
      shape.output[side] = (shape.input[side] + 2 * shape.padding[side] - shape.filter[side]) / shape.stride[side] + 1;
      is_pointwise &= shape.filter[side] == 1 && shape.stride[side] == 1;
    }
    if (!is_pointwise && (groups.as_int() != shape.channels || w->size(0) != shape.channels || !is_finite(*w))) {
      return std::nullopt;
    }
    return Convolution{*x, *w, shape, is_pointwise, w->size(0), shape.output[0] * shape.output[1]};
  }

  // result[image] = weights images[image], where the weights have these strides.
  void mix(const at::Tensor& images, int64_t row_stride, int64_t depth_stride, const at::Tensor& result) const {
    const int64_t rows = result.size(1), depth = images.size(1);
    Matrices m{rows, pixels, depth, floats_of(w), row_stride, depth_stride, floats_of(images), pixels, 1};
    Batch batch{{shape.images}, {0}, {depth * pixels}};
    if (pixels == 1) m.columns = shape.images, m.column_stride = depth, m = m.transposed(), batch = {};
    m.c = room_in(result), m.c_stride = m.columns;
    multiply_all(m, batch);
  }

  const at::Tensor &x, &w;
  Depthwise shape;
  bool is_pointwise;
  int64_t filters, pixels;
};

class ConvolutionKernel final : public NativeKernel {
 public:
  explicit ConvolutionKernel(std::vector<Operand> arguments) : arguments_(std::move(arguments)) {}

  Layer layer() const override { return {Layer::Kind::Convolution}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const auto in = [&](size_t i) -> const Value& { return value_of(arguments_[i], inputs); };
    const std::optional<Convolution> c = Convolution::read(in(0), in(1), in(3), in(4), in(5), in(6));
    const at::Tensor* bias = plain_tensor(in(2));
    if (!c || (bias ? !bias->is_contiguous() : !in(2).is_none())) return false;
    const at::Tensor y = new_floats({c->shape.images, c->filters, c->shape.output[0], c->shape.output[1]});
    outputs[0] = y;
    if (!c->is_pointwise) {
      c->shape.forward(floats_of(c->x), floats_of(c->w), bias ? floats_of(*bias) : nullptr, room_in(y));
      return true;
    }
    c->mix(c->x, c->shape.channels, 1, y);
    float* plane = room_in(y);
    for (int64_t index = 0; bias && index < c->shape.images * c->filters; ++index, plane += c->pixels) {
      const float addend = floats_of(*bias)[index % c->filters];
#pragma omp simd
      for (int64_t i = 0; i < c->pixels; ++i) plane[i] += addend;
    }
    return true;
  }

 private:
  std::vector<Operand> arguments_;
};

class GradientKernel final : public NativeKernel {
 public:
  GradientKernel(std::vector<Operand> arguments, bool of_input)
      : arguments_(std::move(arguments)), of_input_(of_input) {}

  Layer layer() const override { return {Layer::Kind::ConvolutionGradient}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const auto in = [&](size_t i) -> const Value& { return value_of(arguments_[i], inputs); };
    const std::optional<Convolution> c = Convolution::read(in(1), in(2), in(4), in(5), in(6), in(9));
    if (!c || !plain_tensor(in(0))) return false;
    const at::Tensor g = in(0).as_tensor().contiguous(), result = new_floats((of_input_ ? c->x : c->w).sizes());
    if (c->is_pointwise) {
      of_input_ ? c->mix(g, 1, c->shape.channels, result) : to_mixing_weights(*c, g, result);
    } else if (of_input_) {
      c->shape.to_input(floats_of(g), floats_of(c->w), room_in(result));
    } else {
      c->shape.to_weights(floats_of(g), floats_of(c->x), room_in(result));
      if (!is_finite(result)) return false;
    }
    outputs[0] = result;
    return true;
  }

 private:
  static void to_mixing_weights(const Convolution& c, const at::Tensor& g, const at::Tensor& result) {
    const int64_t channels = c.shape.channels, pixels = c.pixels;
    Matrices m{c.filters, channels, pixels, floats_of(g), pixels, 1, floats_of(c.x), 1, pixels};
    if (pixels == 1) m = {c.filters, channels, c.shape.images, m.a, 1, c.filters, m.b, channels, 1};
    m.c = room_in(result), m.c_stride = m.addend_stride = channels;
    for (int64_t image = 0; image < (pixels == 1 ? 1 : c.shape.images); ++image) {
      multiply_all(m);
      m.a += c.filters * pixels, m.b += channels * pixels, m.addend = m.c;
    }
  }

  std::vector<Operand> arguments_;
  bool of_input_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_convolution_kernel(std::vector<Operand> arguments) {
  return std::make_shared<ConvolutionKernel>(std::move(arguments));
}

std::shared_ptr<const NativeKernel> make_convolution_gradient_kernel(std::vector<Operand> arguments, bool of_input) {
  return std::make_shared<GradientKernel>(std::move(arguments), of_input);
}

}  // namespace torchscribe::layers
