#include "cuda_layers/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <bit>
#include <cmath>
#include <map>

#include "cuda_layers/layer_kernel.h"
#include "kernels/cuda_prelude.h"
#include "layers/attention.h"
#include "layers/plain.h"
#include "system/forking.h"

namespace torchscribe::cuda_layers {
namespace {

using layers::AttentionArgument;
using enum AttentionArgument;

// Each query reads all its keys, in one block. With more to read, or more blocks, PyTorch's tiles do better.
constexpr int64_t kMostKeyBytes = 128 << 10, kMostBlocks = 128;
constexpr int64_t kMostTeam = 32;

// A TEAM of threads shares a key, each with LANES of its features. Every team keeps a softmax of its own keys as it
// goes, and the block joins those at the end.
constexpr std::string_view kAttention = R"(
struct Rows { void* data; i64 batch, head, row; };
struct Arguments { Rows query, key, value, mask, result; i64 mask_step, heads, group, queries, keys, size; number scale, hidden; };
constexpr int TEAMS = THREADS / TEAM, WARPS = THREADS / 32, STEPS = 4;
extern "C" __global__ void __launch_bounds__(THREADS) fused(const Arguments arguments) {
  __shared__ u64 board[THREADS];
  __shared__ f32 parts[WARPS][TEAM * LANES + 1];
  const u32 keys = arguments.keys, row = blockIdx.x % (u32)arguments.queries, all = blockIdx.x / (u32)arguments.queries;
  const u32 head = all % (u32)arguments.heads, batch = all / (u32)arguments.heads, shared = head / (u32)arguments.group;
  const auto start = [&](const Rows& of, u32 head, u32 row) { return batch * of.batch + head * of.head + row * of.row; };
  const u32 feature = threadIdx.x * LANES;
  const bool has_features = feature < arguments.size;
  const auto load = [&](const Rows& of, u32 head, u32 row, bool is_there) {
    Pack<T, LANES> pack = {};
    if (is_there && has_features) pack = *(const Pack<T, LANES>*)((const T*)of.data + start(of, head, row) + feature);
    return pack;
  };
  const unsigned char* const flags = (const unsigned char*)arguments.mask.data + start(arguments.mask, head, row);
  const f32 lowest = -__uint_as_float(0x7f800000);
  take_turn();

  const Pack<T, LANES> query = load(arguments.query, head, row, true);
  f32 peak = lowest, total = 0, sums[LANES] = {};
  const auto raise_peak = [&](f32 higher) {
    const f32 base = higher == lowest ? 0 : higher, shrinkage = expf(peak - base);
    total *= shrinkage, peak = higher;
    EACH(lane, LANES) sums[lane] *= shrinkage;
    return base;
  };
  for (u32 first = 0; first < keys; first += STEPS * TEAMS) {
    Pack<T, LANES> key[STEPS], value[STEPS];
    f32 scores[STEPS], higher = peak;
    unsigned char is_seen[STEPS] = {};
    EACH(step, STEPS) {
      const u32 at = first + step * TEAMS + threadIdx.y;
      key[step] = load(arguments.key, shared, at, at < keys), value[step] = load(arguments.value, shared, at, at < keys);
      if (MASKED && at < keys) is_seen[step] = flags[at * arguments.mask_step];
    }
    EACH(step, STEPS) {
      f32 product = 0;
      EACH(lane, LANES) product = fmaf(WIDE(query.part[lane]), WIDE(key[step].part[lane]), product);
      EACH(bit, 5) if (1 << bit < TEAM) product += __shfl_xor_sync(0xffffffff, product, 1 << bit);
      const f32 score = product * arguments.scale.as_f32 + (MASKED && !is_seen[step] ? arguments.hidden.as_f32 : 0);
      scores[step] = first + step * TEAMS + threadIdx.y < keys ? score : lowest;
      higher = max_f32(scores[step], higher);
    }
    const f32 base = raise_peak(higher);
    EACH(step, STEPS) {
      const f32 weight = expf(scores[step] - base);
      total += weight;
      EACH(lane, LANES) sums[lane] = fmaf(weight, WIDE(value[step].part[lane]), sums[lane]);
    }
  }

  raise_peak(fold(peak, board, [](f32 a, f32 b) { return max_f32(a, b); }));
  EACH(bit, 5) if (1 << bit >= TEAM) {
    total += __shfl_xor_sync(0xffffffff, total, 1 << bit);
    EACH(lane, LANES) sums[lane] += __shfl_xor_sync(0xffffffff, sums[lane], 1 << bit);
  }
  const u32 thread = threadIdx.y * TEAM + threadIdx.x;
  if (thread % 32 < TEAM) EACH(lane, LANES) parts[thread / 32][feature + lane] = sums[lane];
  if (thread % 32 == 0) parts[thread / 32][TEAM * LANES] = total;
  __syncthreads();
  if (thread >= arguments.size) return;
  f32 sum = total = 0;
  EACH(warp, WARPS) sum += parts[warp][thread], total += parts[warp][TEAM * LANES];
  // A query whose scores are all the lowest gets zeros.
  ((T*)arguments.result.data)[start(arguments.result, head, row) + thread] = STORED(sum / (total == 0 ? 1 : total));
}
)";

struct Call {
  at::Tensor query, key, value;
  std::optional<at::Tensor> mask;
  std::optional<double> scale;
  bool is_grouped;

  auto to(auto function) const { return function(query, key, value, mask, 0.0, false, scale, is_grouped); }
};

std::optional<Call> read_call(std::span<const Operand> arguments, std::span<const Value> inputs) {
  const auto argument = [&](AttentionArgument which) -> const Value& {
    return layers::value_of(arguments[which], inputs);
  };
  if (!argument(kQuery).is_tensor()) return std::nullopt;
  const at::Tensor& query = argument(kQuery).as_tensor();
  if (!query.is_cuda() || !layers::is_layer_float(query.scalar_type()) || stand_in::autocasts(c10::kCUDA)) return {};
  for (AttentionArgument which : {kQuery, kKey, kValue}) {
    const at::Tensor* tensor = tensor_on(query.device(), argument(which));
    if (!tensor || tensor->dim() != 4 || tensor->dtype() != query.dtype() || !has_aligned_rows(*tensor)) return {};
  }
  const std::optional<layers::AttentionOptions> options = layers::read_attention(arguments, inputs);
  if (!options || options->is_causal) return std::nullopt;
  Call call{query, argument(kKey).as_tensor(), argument(kValue).as_tensor(), {}, options->scale, options->is_grouped};
  const at::Tensor& key = call.key;
  if (argument(kMask).is_none()) return call;
  const at::Tensor* mask = tensor_on(query.device(), argument(kMask));
  // Eager's kernels each have their own way with addends near the lowest float.
  if (!mask || mask->dtype() != c10::kBool || mask->dim() < 2 || mask->size(-1) != key.size(2) ||
      !at::is_expandable_to(mask->sizes(), {query.size(0), query.size(1), query.size(2), key.size(2)})) {
    return std::nullopt;
  }
  call.mask = *mask;
  return call;
}

// What differs between eager's kernels, and between its releases.
struct Manner {
  c10::DimVector strides;  // of the result
  float hidden;            // what a mask adds to a score
};

// So the kernel that eager would take is tried once, with every key hidden. That cannot be done in a capture.
std::optional<Manner> manner_of(const Call& call) try {
  std::vector<int64_t> key = {call.to(at::_fused_sdp_choice), static_cast<int64_t>(call.query.scalar_type()),
                              call.key.size(1), call.mask.has_value()};
  for (c10::IntArrayRef list : {call.query.sizes(), call.query.strides()}) {
    key.insert(key.end(), list.begin(), list.end());
  }
  static auto& known = *new std::map<std::vector<int64_t>, Manner>();
  static Mutex mutex;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  if (kernels::CudaDriver::get().is_capturing(call.query.device().index())) return std::nullopt;
  const auto filled = [](const at::Tensor& like, int value) {
    return at::empty_strided(like.sizes(), like.strides(), like.options()).fill_(value);
  };
  Call trial{filled(call.query, 0), filled(call.key, 0), filled(call.value, 1), {}, 1.0, call.is_grouped};
  if (call.mask) trial.mask = filled(*call.mask, 0);
  const at::Tensor result = trial.to(at::scaled_dot_product_attention);
  // Under torch 2.11, cuDNN is given the lowest float16.
  return known[key] = {c10::DimVector(result.strides()), result.any().item<bool>() ? -65504 : -INFINITY};
} catch (const kernels::BuildError&) {
  return std::nullopt;
}

class AttentionKernel final : public NativeKernel {
 public:
  explicit AttentionKernel(std::vector<Operand> arguments) : arguments_(std::move(arguments)) {}

  Layer layer() const override { return {Layer::Kind::Attention}; }

  bool run(std::span<Value> inputs, std::span<Value> outputs) const override {
    const std::optional<Call> call = read_call(arguments_, inputs);
    if (!call) return false;
    const auto& [query, key, value, mask, scale, _] = *call;
    const int64_t heads = query.size(1), queries = query.size(2), keys = key.size(2), size = query.size(3);
    const int64_t team = std::bit_ceil<uint64_t>(size * query.element_size() / kernels::kCudaVectorBytes);
    const int64_t blocks = query.numel() / size;
    if (team > kMostTeam || keys * size * query.element_size() > kMostKeyBytes || blocks > kMostBlocks) return false;
    const std::optional<Manner> manner = manner_of(*call);
    if (!manner || manner->strides[3] != 1) return false;
    const at::Tensor result = at::empty_strided(query.sizes(), manner->strides, query.options());

    const at::Tensor wide_mask = mask ? mask->expand({query.size(0), heads, queries, keys}) : query;
    c10::SmallVector<int64_t, 32> words;
    for (const at::Tensor* rows : {&query, &key, &value, &wide_mask, &result}) {
      words.append({address_of(*rows), rows->stride(0), rows->stride(1), rows->stride(2)});
    }
    words.append({wide_mask.stride(3), heads, heads / key.size(1), queries, keys, size,
                  std::bit_cast<uint32_t>(static_cast<float>(scale.value_or(1 / std::sqrt(size)))),
                  std::bit_cast<uint32_t>(manner->hidden)});
    const kernels::CudaKernel* kernel = find_kernel(
        result, {{"TEAM", team}, {"MASKED", mask.has_value()}, {"ACROSS", true}}, {kernels::kCudaFold, kAttention});
    const kernels::Grid grid{static_cast<uint32_t>(blocks), static_cast<uint32_t>(team),
                             static_cast<uint32_t>(kThreads / team)};
    if (!kernel || !kernel->launch(grid, {words.data(), words.size()})) return false;
    outputs[0] = result;
    return true;
  }

 private:
  std::vector<Operand> arguments_;
};

}  // namespace

std::shared_ptr<const NativeKernel> make_attention_kernel(std::vector<Operand> arguments) {
  return std::make_shared<AttentionKernel>(std::move(arguments));
}

}  // namespace torchscribe::cuda_layers
