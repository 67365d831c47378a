// A padded plane is dealt out to one phase for each step of the stride. All phases and the result then have rows of one
// length, so each is a flat array, and vectors stay full however small the image is.
#include "layers/depthwise.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <vector>

#include "dense/planes.h"
#include "system/integers.h"

namespace torchscribe::layers {
namespace {

constexpr int64_t kMinWorkForThread = 100'000;

// One thread's memory. What lies outside the image stays zero.
class Planes {
 public:
  explicit Planes(const Depthwise& shape)
      : shape_(shape),
        width_(shape.output[1] + (shape.filter[1] - 1) / shape.stride[1]),
        height_(shape.output[0] + (shape.filter[0] - 1) / shape.stride[0]),
        room_(height_ * width_ + width_ + dense::kPlaneSlack),
        phases_(shape.stride[0] * shape.stride[1] * room_),
        results_(2 * room_) {
    for (int64_t y = 0; y < shape.filter[0]; ++y) {
      for (int64_t x = 0; x < shape.filter[1]; ++x) {
        const int64_t phase = y % shape.stride[0] * shape.stride[1] + x % shape.stride[1];
        offsets_.push_back(phase * room_ + y / shape.stride[0] * width_ + x / shape.stride[1]);
      }
    }
  }

  void forward(const float* x, const float* weights, float bias, float* y) {
    take_input(x);
    TORCHSCRIBE_HOST_ISA(filter_plane)(taps(), weights, bias, length(), result());
    copy_(result(), width_, 1, y, shape_.output[1], 1, shape_.output[0], shape_.output[1]);
  }

  void to_weights(const float* gradient, const float* x, float* sums) {
    take_input(x), take_gradient(gradient);
    TORCHSCRIBE_HOST_ISA(correlate_planes)(taps(), result(), length(), sums);
  }

  void to_input(const float* gradient, const float* weights, float* x) {
    take_gradient(gradient);
    for (int64_t start = 0; start < std::ssize(phases_); start += room_) {
      back_.clear(), factors_.clear();
      for (size_t t = 0; t < offsets_.size(); ++t) {
        if (offsets_[t] >= start && offsets_[t] < start + room_)
          back_.push_back(start - offsets_[t]), factors_.push_back(weights[t]);
      }
      TORCHSCRIBE_HOST_ISA(filter_plane)
      ({result(), back_.data(), std::ssize(back_)}, factors_.data(), 0, height_ * width_, phases_.data() + start);
    }
    // The stride may leave the last rows or columns unread.
    const auto is_covered = [&](int side, int64_t size) {
      return size * shape_.stride[side] >= shape_.padding[side] + shape_.input[side];
    };
    if (!is_covered(0, height_) || !is_covered(1, width_)) std::fill_n(x, shape_.input[0] * shape_.input[1], 0.0f);
    for_each_phase([&](float* phase, int64_t first, int64_t rows, int64_t columns) {
      copy_(phase, width_, 1, x + first, shape_.stride[0] * shape_.input[1], shape_.stride[1], rows, columns);
    });
  }

 private:
  dense::Taps taps() const { return {phases_.data(), offsets_.data(), std::ssize(offsets_)}; }
  int64_t length() const { return shape_.output[0] * width_; }
  float* result() { return results_.data() + room_; }  // the gradient of the input reads before it

  // Calls `visit(corner, first, rows, columns)` for the part of each phase that the image fills.
  template <typename Visit>
  void for_each_phase(Visit&& visit) {
    const auto& [images, channels, input, output, filter, stride, padding] = shape_;
    for (int64_t y = 0; y < std::min(stride[0], input[0]); ++y) {
      for (int64_t x = 0; x < std::min(stride[1], input[1]); ++x) {
        const int64_t down = y + padding[0], across = x + padding[1];
        const int64_t row = down / stride[0], column = across / stride[1];
        const int64_t rows = std::min(divide_up(input[0] - y, stride[0]), height_ - row);
        const int64_t columns = std::min(divide_up(input[1] - x, stride[1]), width_ - column);
        const int64_t corner = (down % stride[0] * stride[1] + across % stride[1]) * room_ + row * width_ + column;
        if (rows > 0 && columns > 0) visit(phases_.data() + corner, y * input[1] + x, rows, columns);
      }
    }
  }

  void take_input(const float* x) {
    for_each_phase([&](float* phase, int64_t first, int64_t rows, int64_t columns) {
      copy_(x + first, shape_.stride[0] * shape_.input[1], shape_.stride[1], phase, width_, 1, rows, columns);
    });
  }

  void take_gradient(const float* gradient) {
    copy_(gradient, shape_.output[1], 1, result(), width_, 1, shape_.output[0], shape_.output[1]);
  }

  const Depthwise& shape_;
  decltype(&dense::baseline::copy_plane) const copy_ = TORCHSCRIBE_HOST_ISA(copy_plane);
  const int64_t width_, height_, room_;
  std::vector<float> phases_, results_, factors_;
  std::vector<int64_t> offsets_, back_;
};

int64_t area(const Depthwise::Pair& sizes) { return sizes[0] * sizes[1]; }

// Calls `visit(planes, channel, plane)`. One thread takes a channel in all images, and so sums it in one order.
template <typename Visit>
void for_each_plane(const Depthwise& shape, Visit&& visit) {
  const int64_t work = shape.images * area(shape.output) * area(shape.filter);
  at::parallel_for(0, shape.channels, divide_up(kMinWorkForThread, work), [&](int64_t channel, int64_t end) {
    Planes planes(shape);
    for (; channel < end; ++channel) {
      for (int64_t image = 0; image < shape.images; ++image) visit(planes, channel, image * shape.channels + channel);
    }
  });
}

}  // namespace

void Depthwise::forward(const float* x, const float* weights, const float* bias, float* y) const {
  for_each_plane(*this, [&](Planes& planes, int64_t channel, int64_t plane) {
    planes.forward(x + plane * area(input), weights + channel * area(filter), bias ? bias[channel] : 0,
                   y + plane * area(output));
  });
}

void Depthwise::to_input(const float* gradient, const float* weights, float* result) const {
  for_each_plane(*this, [&](Planes& planes, int64_t channel, int64_t plane) {
    planes.to_input(gradient + plane * area(output), weights + channel * area(filter), result + plane * area(input));
  });
}

void Depthwise::to_weights(const float* gradient, const float* x, float* result) const {
  std::fill_n(result, channels * area(filter), 0.0f);
  for_each_plane(*this, [&](Planes& planes, int64_t channel, int64_t plane) {
    planes.to_weights(gradient + plane * area(output), x + plane * area(input), result + channel * area(filter));
  });
}

}  // namespace torchscribe::layers
