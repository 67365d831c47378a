#include "passes/pipeline.h"

#include <algorithm>

#include "passes/fuse.h"
#include "passes/passes.h"

namespace torchscribe {
namespace {

struct Pass {
  std::string_view name;
  bool (*run)(Function&, const PassContext&);
};

// Each of these makes work for the others, so they repeat.
constexpr Pass kSimplifications[] = {
    {"fold_constants", fold_constants},
    {"fold_grad_modes", fold_grad_modes},
    {"skip_idle_handlers", skip_idle_handlers},
    {"specialize", specialize},
    {"simplify_cfg", simplify_cfg},
    {"merge_common_subexpressions", merge_common_subexpressions},
    {"remove_dead_code", remove_dead_code},
};
constexpr int kMaxRounds = 6;

// These run once, afterwards: the passes above do not look inside a group.
constexpr Pass kLowerings[] = {
    {"mark_constant_tensors", mark_constant_tensors},
    {"fold_tensor_constants", fold_tensor_constants},
    {"fuse_convolutions", fuse_convolutions},
    {"grow_caches_in_place", grow_caches_in_place},
    {"pack_linear_layers", pack_linear_layers},
    {"pack_self_attention", pack_self_attention},
    {"pack_recurrent_layers", pack_recurrent_layers},
    {"fuse_products", fuse_products},
    {"fuse_attention", fuse_attention},
    {"fuse_operators",
     [](Function& function, const PassContext& context) { return fuse_operators(function, context.is_frozen()); }},
    {"fuse_pointwise", [](Function& function, const PassContext&) { return fuse_pointwise(function); }},
};

}  // namespace

void simplify(Function& function, const PassContext& context) {
  bool changed = true;
  for (int round = 0; changed && round < kMaxRounds; ++round) {
    changed = false;
    for (const Pass& pass : kSimplifications) changed |= pass.run(function, context);
  }
}

void optimize(Function& function, const PassContext& context) {
  simplify(function, context);
  // Only now, since a branch that has become a choice can no longer be threaded.
  for (int round = 0; round < kMaxRounds && choose_without_branches(function, context); ++round)
    simplify(function, context);
  for (const Pass& pass : kLowerings) pass.run(function, context);
}

bool run_pass(std::string_view name, Function& function, const PassContext& context) {
  for (std::span<const Pass> passes : {std::span<const Pass>(kSimplifications), std::span<const Pass>(kLowerings)}) {
    auto pass = std::ranges::find(passes, name, &Pass::name);
    if (pass == passes.end()) continue;
    pass->run(function, context);
    return true;
  }
  return false;
}

}  // namespace torchscribe
