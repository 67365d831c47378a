#include "passes/pipeline.h"

#include <algorithm>

#include "passes/signature.h"

namespace torchscribe {

struct Pass {
  std::string_view name;
  bool (*run)(Function&, const PassContext&);
};

// Declares the pass too, so that one line is all that lists it.
#define PASS(name)                                              \
  Pass {                                                        \
    #name, [](Function& function, const PassContext& context) { \
      bool name(Function&, const PassContext&);                 \
      return name(function, context);                           \
    }                                                           \
  }

// Each of these makes work for the others, so they repeat.
constexpr Pass kSimplifications[] = {
    PASS(fold_constants),   PASS(fold_grad_modes), PASS(skip_idle_handlers),
    PASS(specialize),       PASS(simplify_cfg),    PASS(merge_common_subexpressions),
    PASS(remove_dead_code),
};
constexpr int kMaxRounds = 6;

// Only after those, since a branch that has become a choice can no longer be threaded.
constexpr Pass kStraightening = PASS(choose_without_branches);

// These run once, afterwards: the passes above do not look inside a group.
constexpr Pass kPreparations[] = {PASS(mark_constant_tensors), PASS(mark_narrow_weights), PASS(fold_tensor_constants)};
constexpr Pass kRegions = PASS(gather_regions);
constexpr Pass kLowerings[] = {
    PASS(fuse_convolutions),     PASS(grow_caches_in_place), PASS(pack_linear_layers), PASS(pack_self_attention),
    PASS(pack_recurrent_layers), PASS(fuse_products),        PASS(fuse_attention),     PASS(put_channels_last),
    PASS(defer_biases),          PASS(fuse_operators),       PASS(fuse_pointwise),     PASS(place_widenings),
};
// Autodiff's functions hold no constant weights.
constexpr Pass kDerivedLowerings[] = {PASS(fuse_changing_convolutions), PASS(fuse_products), PASS(fuse_operators),
                                      PASS(fuse_pointwise)};

void simplify(Function& function, const PassContext& context) {
  bool changed = true;
  for (int round = 0; changed && round < kMaxRounds; ++round) {
    changed = false;
    for (const Pass& pass : kSimplifications) changed |= pass.run(function, context);
  }
}

void optimize(Function& function, const PassContext& context) {
  simplify(function, context);
  for (int round = 0; round < kMaxRounds && kStraightening.run(function, context); ++round) simplify(function, context);
  for (const Pass& pass : kPreparations) pass.run(function, context);
  lower(function, context, /*with_regions=*/true);
}

void lower(Function& function, const PassContext& context, bool with_regions) {
  if (with_regions) kRegions.run(function, context);
  for (const Pass& pass : context.is_derived ? std::span<const Pass>(kDerivedLowerings) : kLowerings) {
    pass.run(function, context);
  }
}

void lower_derived(Function& function, bool is_recorded) {
  const Signature any_tensors;
  lower(function, {.is_frozen = true, .grad_enabled = is_recorded, .signature = &any_tensors, .is_derived = true},
        is_recorded);
}

bool run_pass(std::string_view name, Function& function, const PassContext& context) {
  for (std::span<const Pass> passes :
       {std::span<const Pass>(kSimplifications), {&kStraightening, 1}, {kPreparations}, {&kRegions, 1}, {kLowerings}}) {
    auto pass = std::ranges::find(passes, name, &Pass::name);
    if (pass == passes.end()) continue;
    pass->run(function, context);
    return true;
  }
  return false;
}

}  // namespace torchscribe
