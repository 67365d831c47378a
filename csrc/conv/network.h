// A stretch of a convolutional network, with its weights but without sizes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "dense/image.h"

namespace torchscribe::conv {

class Filter;

// Images are numbered, and each is written once: an in-place operator makes a new one.
using ImageId = int32_t;

struct Activation {
  dense::Activation kind = dense::Activation::None;
  float low = 0, high = 0;  // of a clamp
};

struct Operation {
  enum class Kind : uint8_t {
    Convolve,
    Activate,
    Combine,  // two images, or one with `factors` and `offsets`
    MaxPool,
    AveragePool,
    AdaptivePool,  // to y.size by x.size
    Upsample,      // to the nearest pixel, y.stride by x.stride times
    Concatenate,   // along the channels
    // Spreads the channels of each pixel over y.stride by x.stride pixels, which finishes a transposed convolution.
    // Along each axis it leaves out `padding` pixels at the start and `size` at the end.
    Interleave,
  };
  // How eager lays out the result.
  enum class Strides : uint8_t {
    Suggested,  // channels last if all the operands look so, or the filter does
    Contiguous,
    OfOperand,
    Pointwise,
    WithScalar,  // pointwise, with a number as the other operand
    Normalized,  // batch_norm's
  };

  Kind kind;
  Strides strides = Strides::Suggested;
  std::vector<ImageId> operands;
  ImageId result = 0;
  bool in_place = false;

  dense::Axis y, x;
  std::shared_ptr<const Filter> filter;
  Activation activation;
  dense::Combination combination = dense::Combination::Add;
  int64_t channels = 0;                 // that `factors` and `offsets` are for; 0 if they are one number each
  std::vector<float> factors, offsets;  // readable for one vector past the channels
  bool ceil_mode = false;
  bool counts_padding = false;
};

struct Network {
  bool is_flat = false;  // its tensors have rank 3, and count as images of one line
  ImageId images = 0;
  std::vector<ImageId> inputs;
  std::vector<Operation> operations;
  std::vector<ImageId> outputs;  // all different, and none is an input
};

using Dims = std::array<int64_t, 4>;  // batch, channels, height, width

// A tensor of lower rank has leading sizes of 1, with strides of 0. So has the height of a flat network's tensors.
struct Layout {
  Dims sizes{};
  Dims strides{};
  int64_t rank = 4;

  bool operator==(const Layout&) const = default;
  int64_t count() const { return sizes[0] * sizes[1] * sizes[2] * sizes[3]; }
  // These ignore the strides of dimensions of size 1.
  bool is_contiguous() const;
  bool is_channels_last() const;
};

Layout contiguous(const Dims& sizes);
Layout channels_last(const Dims& sizes);

// The sizes and strides that eager gives each image. Empty if eager would raise, or does what a schedule cannot.
std::optional<std::vector<Layout>> infer_layouts(const Network& network, std::span<const Layout> inputs);

}  // namespace torchscribe::conv
