#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

// Declared here because <ATen/autocast_mode.h> includes every operator, which takes most of a minute to compile.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(c10::DeviceType);
TORCH_API void set_autocast_enabled(c10::DeviceType, bool);
TORCH_API c10::ScalarType get_autocast_dtype(c10::DeviceType);
TORCH_API void set_autocast_dtype(c10::DeviceType, c10::ScalarType);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool);
TORCH_API int increment_nesting();
TORCH_API int decrement_nesting();
TORCH_API void clear_cache();
}  // namespace at::autocast

namespace torchscribe {

// This thread's autocast settings for one type of device.
struct AutocastState {
  c10::DeviceType device;
  bool enabled;
  c10::ScalarType dtype;
  bool cache_enabled;

  static AutocastState of(c10::DeviceType device) {
    return {device, at::autocast::is_autocast_enabled(device), at::autocast::get_autocast_dtype(device),
            at::autocast::is_autocast_cache_enabled()};
  }

  void apply() const {
    at::autocast::set_autocast_enabled(device, enabled);
    at::autocast::set_autocast_dtype(device, dtype);
    at::autocast::set_autocast_cache_enabled(cache_enabled);
  }
};

}  // namespace torchscribe
