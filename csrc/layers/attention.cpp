#include "layers/attention.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/Parallel.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <cmath>

#include "layers/heads.h"
#include "layers/plain.h"
#include "values/fast_tensors.h"

namespace torchscribe::layers {
namespace {

constexpr int64_t kMinFlagsForThread = 100'000;

// Eager's result is laid out like the query in some releases, and always as [batch, query, head] in others.
bool result_follows_query() {
  static const bool follows = [] {
    const at::Tensor query = new_floats({1, 2, 2, 8}).zero_();
    return at::scaled_dot_product_attention(query, query, query).is_contiguous();
  }();
  return follows;
}

at::Tensor new_result(const at::Tensor& query) {
  const c10::IntArrayRef sizes = query.sizes();
  if (!result_follows_query()) {
    return new_floats(sizes, {sizes[1] * sizes[2] * sizes[3], sizes[3], sizes[1] * sizes[3], 1});
  }
  if (query.is_non_overlapping_and_dense()) return new_floats(sizes, query.strides());
  return new_floats(sizes, at::infer_dense_strides(sizes, query.strides()));
}

// The mask as floats to add to the scores. `converted` comes to own them if they are not the argument's own.
std::optional<Heads> read_mask(const Value& argument, const at::Tensor& query, int64_t keys, at::Tensor& converted) {
  const at::Tensor* floats = plain_tensor(argument, query.scalar_type());
  if (floats) floats = &(converted = with_dtype(*floats, c10::kFloat));
  const at::Tensor* mask = floats ? floats : plain_tensor(argument, c10::kBool);
  if (!mask || (mask->dim() != 2 && mask->dim() != 4) || mask->requires_grad()) return std::nullopt;
  if (mask->size(-1) != keys || (keys > 1 && mask->stride(-1) != 1)) return std::nullopt;
  Heads heads;
  std::array<int64_t, 3> sizes = {1, 1, 1};  // of what is stored
  for (int64_t dim = 4 - mask->dim(); dim < 3; ++dim) {
    const int64_t size = mask->size(dim - 4), stride = mask->stride(dim - 4);
    if (size != 1 && size != query.size(dim)) return std::nullopt;
    if (size != 1 && stride != 0) sizes[dim] = size, heads.strides[dim] = stride;
  }
  if (floats) {
    heads.data = mask->const_data_ptr();
    return heads;
  }
  converted = new_floats({sizes[0], sizes[1], sizes[2], keys});
  const auto* allowed = static_cast<const uint8_t*>(mask->const_data_ptr());
  float* to = static_cast<float*>(converted.mutable_data_ptr());
  at::parallel_for(0, sizes[0] * sizes[1] * sizes[2], kMinFlagsForThread / keys + 1, [&](int64_t row, int64_t end) {
    for (; row < end; ++row) {
      const int64_t offset = row / sizes[2] / sizes[1] * heads.strides[0] +
                             row / sizes[2] % sizes[1] * heads.strides[1] + row % sizes[2] * heads.strides[2];
      TORCHSCRIBE_HOST_ISA(make_additive)(allowed + offset, keys, to + row * keys);
    }
  });
  heads.data = to;
  for (int dim = 0; dim < 3; ++dim) heads.strides[dim] = sizes[dim] == 1 ? 0 : converted.stride(dim);
  return heads;
}

class AttentionKernel final : public NativeKernel {
 public:
  AttentionKernel(std::vector<Operand> arguments, bool takes_bfloat16)
      : arguments_(std::move(arguments)), takes_bfloat16_(takes_bfloat16) {}

  Layer layer() const override { return {Layer::Kind::Attention}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const auto argument = [&](AttentionArgument which) -> const Value& { return value_of(arguments_[which], inputs); };
    const c10::ScalarType dtype =
        takes_bfloat16_ && argument(kQuery).is_tensor() && argument(kQuery).as_tensor().scalar_type() == c10::kBFloat16
            ? c10::kBFloat16
            : c10::kFloat;
    const auto heads_of = [&](AttentionArgument which) -> const at::Tensor* {
      const at::Tensor* tensor = plain_tensor(argument(which), dtype);
      return tensor && tensor->dim() == 4 && tensor->strides()[3] == 1 ? tensor : nullptr;
    };
    const at::Tensor *query = heads_of(kQuery), *key = heads_of(kKey), *value = heads_of(kValue);
    if (!query || !key || !value || !modes_are_plain() || !at::globalContext().userEnabledFlashSDP()) return false;
    const std::optional<AttentionOptions> options = read_attention(arguments_, inputs);
    if (!options) return false;
    const int64_t batches = query->size(0), heads = query->size(1), queries = query->size(2), size = query->size(3);
    const int64_t key_heads = key->size(1), keys = key->size(2);
    if (dtype == c10::kBFloat16 && queries > dense::kFewQueries && dense::host_multiplies_bfloat16()) return false;
    if (keys > 1 && value->stride(2) == 0) return false;
    const dense::Attention common{.queries = queries,
                                  .keys = keys,
                                  .size = size,
                                  .scale = static_cast<float>(options->scale.value_or(1 / std::sqrt(size))),
                                  .causal = options->is_causal};
    // Eager scales the scores after it has masked them.
    if (common.causal && !(common.scale > 0)) return false;
    at::Tensor converted;
    std::optional<Heads> mask = argument(kMask).is_none() ? Heads()
                                : common.causal           ? std::optional<Heads>()
                                                          : read_mask(argument(kMask), *query, keys, converted);
    if (!mask) return false;
    at::Tensor result = new_result(*query);
    if (size > 1 && result.stride(3) != 1) return false;

    const AllHeads all{batches,       heads, heads / key_heads, common, Heads(*query), Heads(*key),
                       Heads(*value), *mask, Heads(result)};
    // How far a NaN spreads depends on how the work is blocked, so eager's kernel has to decide.
    if (!attend_all(all)) return false;
    outputs[0] =
        dtype == c10::kFloat ? result : empty_strided_cpu(result.sizes(), result.strides(), dtype).copy_(result);
    return true;
  }

 private:
  std::vector<Operand> arguments_;
  bool takes_bfloat16_;
};

}  // namespace

std::optional<AttentionOptions> read_attention(std::span<const Operand> arguments, std::span<const Value> inputs) {
  const auto argument = [&](AttentionArgument which) -> const Value& { return value_of(arguments[which], inputs); };
  const Value &dropout = argument(kDropout), &scale = argument(kScale);
  if (!dropout.is_real() || dropout.as_float() != 0 || !(scale.is_none() || scale.is_real()) ||
      !argument(kCausal).is_bool() || !argument(kGrouped).is_bool()) {
    return std::nullopt;
  }
  const AttentionOptions options{scale.is_none() ? std::nullopt : std::optional(scale.as_float()),
                                 argument(kCausal).as_bool(), argument(kGrouped).as_bool()};
  const c10::IntArrayRef query = argument(kQuery).as_tensor().sizes(), key = argument(kKey).as_tensor().sizes();
  const bool fits = key == argument(kValue).as_tensor().sizes() && key[0] == query[0] && key[3] == query[3] &&
                    (options.is_grouped ? query[1] % key[1] == 0 : query[1] == key[1]);
  return fits ? std::optional(options) : std::nullopt;
}

std::shared_ptr<const NativeKernel> make_attention_kernel(std::vector<Operand> arguments, bool takes_bfloat16) {
  return std::make_shared<AttentionKernel>(std::move(arguments), takes_bfloat16);
}

}  // namespace torchscribe::layers
