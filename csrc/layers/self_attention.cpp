#include "layers/self_attention.h"

#include <ATen/ops/_nested_view_from_buffer.h>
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

// Which rows attend to which.
struct Reach {
  Value allowed;                 // a mask as attention takes it, or None
  std::vector<int64_t> lengths;  // of sequences that lie end to end, as in a nested tensor
};

// The operators shut out whatever is not zero. They give NaN to a query that is left with no key.
std::optional<Reach> read_mask(const Value& given, const Value& type, c10::IntArrayRef scores) {
  if (given.is_none()) return Reach();
  const at::Tensor* mask = plain_tensor(given) ? plain_tensor(given) : plain_tensor(given, c10::kBool);
  if (!mask || !type.is_int()) return std::nullopt;
  const bool pads = type.as_int() == 1 && mask->sizes() == c10::IntArrayRef{scores[0], scores[3]};
  if (!pads && (type.as_int() != 2 || mask->sizes() != scores)) return std::nullopt;
  const at::Tensor allowed = mask->eq(0).contiguous();
  if (!allowed.any(-1).all().item().toBool()) return std::nullopt;
  return Reach{pads ? allowed.view({scores[0], 1, 1, -1}) : allowed};
}

// Empty unless the value is a nested tensor of matrices that fill their buffer in order.
std::vector<int64_t> read_lengths(const Value& value, int64_t size) {
  if (!value.is_tensor()) return {};
  const at::Tensor& tensor = value.as_tensor();
  if (!tensor.is_nested() || tensor.key_set().has(c10::DispatchKey::Python) || tensor.requires_grad() ||
      tensor.dim() != 3 || !tensor.is_contiguous()) {
    return {};
  }
  const at::Tensor sizes = tensor._nested_tensor_size();
  const auto table = sizes.accessor<int64_t, 2>();
  std::vector<int64_t> lengths;
  for (int64_t index = 0; index < table.size(0); ++index) {
    if (table[index][0] == 0 || table[index][1] != size) return {};
    lengths.push_back(table[index][0]);
  }
  return lengths;
}

class SelfAttentionKernel final : public NativeKernel {
 public:
  SelfAttentionKernel(SelfAttention attention, std::optional<FeedForward> rest)
      : attention_(std::move(attention)),
        rest_(std::move(rest)),
        project_in_(make_linear_kernel({{.weights = attention_.in}}, 1, {0})),
        attend_(make_attention_kernel({Operand::of(0), Operand::of(1), Operand::of(2), Operand::of(3),
                                       Operand::literal(0.0), Operand::literal(false), Operand(),
                                       Operand::literal(false)})),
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
    const auto is_input = [&](const Operand& other) { return value_of(other, inputs).identity() == input.identity(); };
    if (!modes_are_plain() || !std::ranges::all_of(attention_.inputs, is_input)) return false;
    const Value& mask = value_of(attention_.mask, inputs);
    const int64_t size = attention_.in->depth();
    Value result;
    if (const at::Tensor* batch = plain_tensor(input); batch && batch->dim() == 3 && batch->size(2) == size) {
      const std::optional<Reach> reach = read_mask(mask, value_of(attention_.mask_type, inputs),
                                                   {batch->size(0), attention_.heads, batch->size(1), batch->size(1)});
      if (reach) result = apply(*batch, *reach);
    } else if (const Reach reach{.lengths = read_lengths(input, size)}; !reach.lengths.empty() && mask.is_none()) {
      result = apply_to_nested(input.as_tensor(), reach);
    }
    if (result.is_none()) return false;
    outputs[0] = std::move(result);
    return true;
  }

 private:
  Value apply(const at::Tensor& batch, const Reach& reach) const {
    if (!rest_) return attend(batch, Value(), reach);
    const Value input = batch.contiguous();
    if (rest_->norm_first) {
      const Value middle = attend(normalize(input, rest_->first), input, reach);
      return call(feed_forward_, normalize(middle, rest_->second), middle);
    }
    const Value middle = normalize(attend(input, input, reach), rest_->first);
    return normalize(call(feed_forward_, middle, middle), rest_->second);
  }

  Value apply_to_nested(const at::Tensor& nested, const Reach& reach) const {
    const Value buffer = nested.values();
    if (!plain_tensor(buffer) || buffer.as_tensor().numel() != nested.numel()) return {};
    const Value rows = apply(buffer.as_tensor().view({1, -1, attention_.in->depth()}), reach);
    if (rows.is_none()) return {};
    return at::_nested_view_from_buffer(rows.as_tensor().view(-1), nested._nested_tensor_size(),
                                        nested._nested_tensor_strides(), nested._nested_tensor_storage_offsets());
  }

  Value attend(const Value& input, const Value& residual, const Reach& reach) const {
    const at::Tensor projected = call(project_in_, input).as_tensor();
    if (reach.lengths.empty()) return call(project_out_, mix(projected, reach.allowed), residual);
    const at::Tensor mixed = new_floats(input.as_tensor().sizes());
    int64_t start = 0;
    for (const int64_t length : reach.lengths) {
      const Value part = mix(projected.narrow(1, start, length), Value());
      if (part.is_none()) return {};
      mixed.narrow(1, std::exchange(start, start + length), length).copy_(part.as_tensor());
    }
    return call(project_out_, mixed, residual);
  }

  // `projected` holds the queries, the keys and the values side by side.
  Value mix(const at::Tensor& projected, const Value& allowed) const {
    const int64_t batches = projected.size(0), length = projected.size(1), size = projected.size(2) / 3;
    const int64_t head_size = size / attention_.heads;
    const auto part = [&](int64_t index) {
      return projected.as_strided({batches, attention_.heads, length, head_size},
                                  {length * 3 * size, head_size, 3 * size, 1},
                                  projected.storage_offset() + index * size);
    };
    const Value mixed = call(attend_, part(0), part(1), part(2), allowed);
    return mixed.is_none() ? Value() : mixed.as_tensor().transpose(1, 2).reshape({batches, length, size});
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
