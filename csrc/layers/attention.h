#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace torchscribe::layers {

enum AttentionArgument { kQuery, kKey, kValue, kMask, kDropout, kCausal, kScale, kGrouped };

struct AttentionOptions {
  std::optional<double> scale;
  bool is_causal, is_grouped;
};

// Those of a call whose query, key and value are tensors of rank 4. None if it drops out, or if the sizes do not fit.
std::optional<AttentionOptions> read_attention(std::span<const Operand> arguments, std::span<const Value> inputs);

// Stands in for scaled_dot_product_attention where eager would use its fused CPU kernel. `arguments` are the
// operator's, as locate() gives them.
std::shared_ptr<const NativeKernel> make_attention_kernel(std::vector<Operand> arguments, bool takes_bfloat16 = false);

}  // namespace torchscribe::layers
