// Single-thread float32 kernels over images whose channels are adjacent in memory. All steps count floats.
// A result never overlaps an operand. Where there are fewer channels than a vector has lanes, reads go up to one vector
// past an operand's end; copy_pixels() alone never does that.
#pragma once

#include <cstdint>

#include "dense/product.h"

namespace torchscribe::dense {

inline constexpr int64_t kMostLanes = 16;

// How a window moves along one axis.
struct Axis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// One line of the result of a depthwise convolution.
struct DepthwiseLine {
  Axis y, x;
  const float* image;
  int64_t height, width;
  int64_t pixel_step;  // in the image, the result and the weights
  int64_t channels;
  const float* weights;  // [y.size][x.size][pixel_step]
  const float* bias;
  float low, high;  // the result is clamped
  int64_t line, out_width;
  float* out;
};

// One pixel of the result of a pooling.
struct PoolWindow {
  const float* corner;
  int64_t rows, row_step;
  int64_t columns, column_step;
  int64_t channels;
  float* out;
};

template <class Float>
struct Pixels {
  Float* data;
  int64_t pixel_step;
  int64_t channel_step;
};

enum class Combination : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  Affine,  // a * b + c
  Leaky,   // a where it is positive, else a * b
};

// Channel steps are 0 or 1. `c` has the steps of `b`.
struct Elementwise {
  Combination combination;
  Pixels<const float> a, b;
  const float* c;
  int64_t pixels, channels;
  float* out;
};

// A tile of Winograd's F(tile x tile, 3 x 3), for a tile of 2 or 4. In the transformed form its (tile + 2)^2 positions
// lie `position_step` apart. Both transforms need at least kMostLanes floats in a pixel.
struct WinogradTile {
  int64_t tile;
  int64_t height, width, pixel_step;  // of the image that is read or written
  int64_t top, left;                  // the tile's corner, which may lie outside the image
  int64_t channels;
  int64_t position_step;
};

using TilePixels = uint32_t;  // bit y * tile + x

TORCHSCRIBE_PER_ISA(
    void convolve_depthwise(const DepthwiseLine& line); void pool_maximum(const PoolWindow& window);
    void pool_average(const PoolWindow& window, float divisor); void combine(const Elementwise& operation);
    void copy_pixels(Pixels<const float> from, Pixels<float> to, int64_t pixels, int64_t channels);
    // As multiply(), for packed panels and at least kTileRows rows, with both kinds of offsets or neither, and no
    // factor.
    void multiply_shallow(const Product& product);
    // Each takes one panel in the order [channel][tap], scales its columns, and writes [tap or position][channel].
    void arrange_filter(const float* panel, const float* scales, int64_t channels, int64_t taps, float* out);
    void transform_filter(const float* panel, const float* scales, int64_t channels, int64_t tile, float* out);
    // A result's error is relative to its whole tile, where eager's is relative to its own window. Both transforms give
    // the pixels for which that could show: the first those whose window holds too little of the tile, the second
    // those with a sum that is not finite, or so small that its sign is in doubt.
    TilePixels transform_input(const WinogradTile& tile, const float* image, float* positions);
    // Applies the epilogue's bias, addend and clamp.
    TilePixels transform_output(const WinogradTile& tile, const float* positions, const Epilogue& epilogue,
                                float* image);)

}  // namespace torchscribe::dense
