// Convolutions that filter each channel by itself, and their gradients, for row-major float32 images.
#pragma once

#include <array>
#include <cstdint>

namespace torchscribe::layers {

struct Depthwise {
  using Pair = std::array<int64_t, 2>;  // down, and across

  int64_t images, channels;
  Pair input, output, filter, stride, padding;

  void forward(const float* x, const float* weights, const float* bias, float* y) const;
  void to_input(const float* gradient, const float* weights, float* result) const;
  void to_weights(const float* gradient, const float* x, float* result) const;
};

}  // namespace torchscribe::layers
