#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

namespace at {
class Tensor;
}

namespace torchscribe {

// This thread's autocast settings for one type of device.
struct AutocastState {
  c10::DeviceType device;
  bool enabled;
  c10::ScalarType dtype;
  bool cache_enabled;

  static AutocastState of(c10::DeviceType device);
  // As the two ends of `with torch.autocast()`: `enter` is for the new state, and `restore` for the one before it.
  void enter() const;
  void restore() const;
};

// The cast that autocast makes of an operand. It keeps that of a weight until its outermost scope ends.
at::Tensor cached_cast(const at::Tensor& tensor, c10::ScalarType dtype);

}  // namespace torchscribe
