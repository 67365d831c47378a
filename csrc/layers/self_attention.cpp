#include "layers/self_attention.h"

#include <ATen/ops/layer_norm.h>

#include <algorithm>
#include <limits>

#include "layers/attention.h"
#include "layers/plain.h"

namespace torchscribe::layers {
namespace {

using Kernel = std::shared_ptr<const NativeKernel>;

// None if the kernel declines, as it does if one of the inputs is None.
template <typename... Inputs>
Value call(const Kernel& kernel, Inputs&&... arguments) {
  Value inputs[] = {Value(std::forward<Inputs>(arguments))...}, result;
  kernel->run(inputs, {&result, 1});
  return result;
}

class SelfAttentionKernel final : public NativeKernel {
 public:
  SelfAttentionKernel(SelfAttention attention, std::optional<FeedForward> rest)
      : attention_(std::move(attention)),
        rest_(std::move(rest)),
        project_in_(make_linear_kernel({{.weights = attention_.in}}, 1, {0})),
        attend_(make_attention_kernel({Operand::of(0), Operand::of(1), Operand::of(2), Operand(), Operand::literal(0.0),
                                       Operand::literal(false), Operand(), Operand::literal(false)})),
        project_out_(make_linear_kernel({{.weights = attention_.out, .addend = {.value = rest_ ? 1 : -1}}}, 2, {0})) {
    if (!rest_) return;
    const dense::Epilogue activation{.activation = rest_->gelu ? dense::Activation::Gelu : dense::Activation::Clamp,
                                     .high = std::numeric_limits<float>::infinity()};
    feed_forward_ = make_linear_kernel(
        {{.weights = rest_->up, .epilogue = activation}, {.weights = rest_->down, .input = 2, .addend = {.value = 1}}},
        2, {1});
  }

  Layer layer() const override {
    return {rest_ ? Layer::Kind::Encoder : Layer::Kind::SelfAttention, attention_.in->format()};
  }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const Value& input = value_of(attention_.inputs[0], inputs);
    const at::Tensor* tensor = plain_tensor(input);
    const auto is_input = [&](const Operand& other) { return value_of(other, inputs).identity() == input.identity(); };
    if (!tensor || tensor->dim() != 3 || tensor->size(2) != attention_.in->packed().depth() || !modes_are_plain() ||
        !value_of(attention_.mask, inputs).is_none() || !std::ranges::all_of(attention_.inputs, is_input)) {
      return false;
    }
    Value result = !rest_ ? attend(input, Value()) : encode(tensor->contiguous());
    if (result.is_none()) return false;
    outputs[0] = std::move(result);
    return true;
  }

 private:
  Value attend(const Value& input, const Value& residual) const {
    const at::Tensor projected = call(project_in_, input).as_tensor();
    const int64_t batches = projected.size(0), length = projected.size(1), size = projected.size(2) / 3;
    const int64_t head_size = size / attention_.heads;
    const auto part = [&](int64_t index) {
      return projected.as_strided({batches, attention_.heads, length, head_size},
                                  {length * 3 * size, head_size, 3 * size, 1}, index * size);
    };
    const Value mixed = call(attend_, part(0), part(1), part(2));
    if (mixed.is_none()) return {};
    return call(project_out_, mixed.as_tensor().transpose(1, 2).reshape({batches, length, size}), residual);
  }

  Value encode(const Value& input) const {
    if (rest_->norm_first) {
      const Value middle = attend(normalize(input, rest_->first), input);
      return call(feed_forward_, normalize(middle, rest_->second), middle);
    }
    const Value middle = normalize(attend(input, input), rest_->first);
    return normalize(call(feed_forward_, middle, middle), rest_->second);
  }

  Value normalize(const Value& input, const FeedForward::Norm& norm) const {
    if (input.is_none()) return {};
    return at::layer_norm(input.as_tensor(), norm.weight.sizes(), norm.weight, norm.bias, rest_->epsilon);
  }

  SelfAttention attention_;
  std::optional<FeedForward> rest_;
  Kernel project_in_;
  Kernel attend_;
  Kernel project_out_;
  Kernel feed_forward_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_self_attention_kernel(SelfAttention attention,
                                                               std::optional<FeedForward> feed_forward) {
  return std::make_shared<SelfAttentionKernel>(std::move(attention), std::move(feed_forward));
}

}  // namespace torchscribe::layers
