// Each pass keeps a verified function verified, and returns whether it changed anything.
#pragma once

#include "passes/pipeline.h"

namespace torchscribe {

bool specialize(Function& function, const PassContext& context);
bool skip_idle_handlers(Function& function, const PassContext& context);
bool choose_without_branches(Function& function, const PassContext& context);
bool fold_constants(Function& function, const PassContext& context);
bool fold_grad_modes(Function& function, const PassContext& context);
bool simplify_cfg(Function& function, const PassContext& context);
bool merge_common_subexpressions(Function& function, const PassContext& context);
bool mark_constant_tensors(Function& function, const PassContext& context);
bool fuse_convolutions(Function& function, const PassContext& context);
bool fold_tensor_constants(Function& function, const PassContext& context);
bool pack_linear_layers(Function& function, const PassContext& context);
bool pack_self_attention(Function& function, const PassContext& context);
bool pack_recurrent_layers(Function& function, const PassContext& context);
bool fuse_products(Function& function, const PassContext& context);
bool grow_caches_in_place(Function& function, const PassContext& context);
bool fuse_attention(Function& function, const PassContext& context);
bool remove_dead_code(Function& function, const PassContext& context);

}  // namespace torchscribe
