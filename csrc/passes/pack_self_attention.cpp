// In inference, nn.MultiheadAttention and nn.TransformerEncoderLayer hide their products inside one operator each.
// This gives those operators a native kernel when their weights are constants.
#include <cmath>

#include "layers/self_attention.h"
#include "passes/frozen_arguments.h"
#include "passes/pipeline.h"

namespace torchscribe {
namespace {

layers::FeedForward read_feed_forward(FrozenArguments& in, int64_t size) {
  const at::Tensor bias = in.tensor("ffn_bias_1", {-1});
  const int64_t width = bias.defined() ? bias.numel() : 0;
  return {.up = in.weights("ffn_weight_1", "ffn_bias_1", width, size),
          .down = in.weights("ffn_weight_2", "ffn_bias_2", size, width),
          .gelu = in.number("use_gelu") != 0,
          .norm_first = in.number("norm_first") != 0,
          .epsilon = in.number("eps"),
          .first = {in.tensor("norm_weight_1", {size}), in.tensor("norm_bias_1", {size})},
          .second = {in.tensor("norm_weight_2", {size}), in.tensor("norm_bias_2", {size})}};
}

bool pack(const Function& function, Node& node, DerivedObjects& derived) {
  const bool whole_layer = node.op->name == "aten::_transformer_encoder_layer_fwd";
  if (!whole_layer && node.op->name != "aten::_native_multi_head_attention") return false;
  FrozenArguments in{function, node, derived};
  const double size = in.number("embed_dim"), heads = in.number(whole_layer ? "num_heads" : "num_head");
  if (!(heads >= 1 && size >= heads && size <= INT32_MAX) || std::fmod(size, heads) != 0) return false;
  if (!whole_layer && in.number("need_weights") != 0) return false;
  Node group = make_fusion_group(function, {node}, node.outputs);
  layers::SelfAttention attention{.mask = layers::locate(in.operand("mask"), group),
                                  .mask_type = layers::locate(in.operand("mask_type"), group),
                                  .heads = static_cast<int64_t>(heads),
                                  .in = in.weights("qkv_weight", "qkv_bias", 3 * size, size),
                                  .out = in.weights("proj_weight", "proj_bias", size, size)};
  for (int index = 0; index < (whole_layer ? 1 : 3); ++index) {
    attention.inputs.push_back(layers::locate(node.inputs[index], group));
  }
  std::optional<layers::FeedForward> rest = whole_layer ? std::optional(read_feed_forward(in, size)) : std::nullopt;
  if (!in.fits) return false;
  group.native = layers::make_self_attention_kernel(std::move(attention), std::move(rest));
  node = std::move(group);
  return true;
}

}  // namespace

bool pack_self_attention(Function& function, const PassContext& context) {
  bool changed = false;
  for (Node& node : function.nodes()) changed |= pack(function, node, *context.derived);
  return changed;
}

}  // namespace torchscribe
