// A file by itself, because PyTorch's header includes every operator and takes most of a minute to compile.
#include "values/autocast_state.h"

#include <ATen/autocast_mode.h>

namespace torchscribe {

using namespace at::autocast;

static void apply(const AutocastState& state) {
  set_autocast_enabled(state.device, state.enabled);
  set_autocast_dtype(state.device, state.dtype);
  set_autocast_cache_enabled(state.cache_enabled);
}

AutocastState AutocastState::of(c10::DeviceType device) {
  return {device, is_autocast_enabled(device), get_autocast_dtype(device), is_autocast_cache_enabled()};
}

void AutocastState::enter() const {
  apply(*this);
  increment_nesting();
}

void AutocastState::restore() const {
  if (decrement_nesting() == 0) clear_cache();
  apply(*this);
}

at::Tensor cached_cast(const at::Tensor& tensor, c10::ScalarType dtype) {
  return at::autocast::cached_cast(dtype, tensor, tensor.device().type());
}

}  // namespace torchscribe
