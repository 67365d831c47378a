// Stand-ins for the single operators that nn.MultiheadAttention and nn.TransformerEncoderLayer call in inference.
// They cover self-attention, also with masks and of nested tensors. Operands are as locate() gives them.
#pragma once

#include "layers/linear.h"

namespace torchscribe::layers {

struct SelfAttention {
  std::vector<Operand> inputs;  // the query, the key and the value, which have to be one tensor
  Operand mask;
  Operand mask_type;
  int64_t heads = 1;
  std::shared_ptr<const Weights> in;  // [size, 3 * size]
  std::shared_ptr<const Weights> out;
};

// The rest of an encoder layer.
struct FeedForward {
  struct Norm {
    at::Tensor weight;
    at::Tensor bias;
  };

  std::shared_ptr<const Weights> up;
  std::shared_ptr<const Weights> down;
  bool gelu = false;  // or else relu
  bool norm_first = false;
  double epsilon = 0;
  Norm first;
  Norm second;
};

std::shared_ptr<const NativeKernel> make_self_attention_kernel(SelfAttention attention,
                                                               std::optional<FeedForward> feed_forward);

}  // namespace torchscribe::layers
