#include "runtime/transforms.h"

#include <ATen/functorch/DynamicLayer.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "runtime/modes.h"
#include "values/error.h"

namespace torchscribe::transforms {

using namespace at::functorch;

namespace {

// Where PyTorch's own transforms switch inference mode off, a level records that it was on.
template <class Level>
constexpr bool kLeavesInferenceMode = requires(Level level) { level.prevInferenceMode_; };

}  // namespace

Value enter(const std::string& kind, const Value& batch_size, const Value& randomness) {
  if (kind == "dual") {
    using torch::autograd::ForwardADLevel;
    return modes::enter_scope([index = ForwardADLevel::get_next_idx()] { ForwardADLevel::release_idx(index); });
  }
  if (kind == "vmap") {
    const std::string& draws = randomness.as_str();
    initAndPushDynamicLayer(TransformType::Vmap, batch_size.as_int(),
                            draws == "same"        ? RandomnessType::Same
                            : draws == "different" ? RandomnessType::Different
                                                   : RandomnessType::Error);
  } else if (kind == "grad") {
    initAndPushDynamicLayer(TransformType::Grad, {}, {}, c10::GradMode::is_enabled());
  } else if (kind == "jvp") {
    initAndPushDynamicLayer(TransformType::Jvp, {}, {}, {}, c10::AutogradState::get_tls_state().get_fw_grad_mode());
  } else {
    raise_error(ErrorKind::ValueError, "there is no transform called " + kind);
  }
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  const bool was_inference = state.get_inference_mode();
  if (kLeavesInferenceMode<GradInterpreterMeta> && kind != "vmap") state.set_inference_mode(false);
  return modes::enter_scope([was_inference] {
    popDynamicLayerAndDeleteMetadata();
    c10::AutogradState::get_tls_state().set_inference_mode(was_inference);
  });
}

int64_t level() {
  const std::optional<DynamicLayer> layer = maybeCurrentDynamicLayer();
  return layer ? layer->layerId() : 0;
}

}  // namespace torchscribe::transforms
