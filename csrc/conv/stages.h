// Operations with their sizes settled, cut into tasks that threads can share.
#pragma once

#include <functional>
#include <optional>

#include "conv/network.h"
#include "system/integers.h"

namespace torchscribe::conv {

using BufferId = int32_t;

// Where an image lies. Unless a function says otherwise, its views are dense with channels last.
struct View {
  BufferId buffer = 0;
  int64_t batch = 0, channels = 0, height = 0, width = 0;
  int64_t image_step = 0, channel_step = 0, line_step = 0, pixel_step = 0;

  View() = default;
  View(BufferId id, const Layout& layout);
  int64_t lines() const { return batch * height; }
  int64_t pixels() const { return batch * height * width; }
  int64_t count() const { return pixels() * channels; }
  bool is_dense() const;
  // Dimensions of size 1 have steps of 0 here, so it broadcasts.
  int64_t offset(int64_t image, int64_t y, int64_t x) const;
};

struct Task {
  int64_t index;
  float* const* buffers;
  float* scratch;  // the thread's own

  float* operator[](const View& view) const { return buffers[view.buffer]; }
};

struct Stage {
  int64_t tasks = 1;
  int64_t scratch = 0;                   // in floats
  std::function<void(const Task&)> run;  // never throws
};

// An operation, with the sum and the activation that follow it.
struct Step {
  const Operation* operation = nullptr;
  std::vector<View> operands;
  std::optional<View> addend;
  Activation activation;
  View result;
};

// Whether the convolution takes its operand with any strides.
bool reads_any_strides(const Operation& convolution, const View& operand, const View& result);
// Whether it can add an image to its result.
bool takes_addend(const Operation& convolution);

Stage convolution_stage(const Step& step, int64_t threads);
Stage pooling_stage(const Step& step, int64_t threads);
Stage combination_stage(const Step& step, int64_t threads);
Stage upsampling_stage(const Step& step, int64_t threads);
Stage interleaving_stage(const Step& step, int64_t threads);
// Copies the operands side by side into the result, and activates it. All may have any strides if there is no
// activation.
Stage copying_stage(const Step& step, int64_t threads);

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// One of `parts` nearly equal parts of 0 to `size`. The first is never smaller than another.
inline Range part(int64_t size, int64_t parts, int64_t index) {
  return {divide_up(size * index, parts), divide_up(size * (index + 1), parts)};
}

// The tasks of a stage that goes over lines of pixels. The channels are split too where the lines are few.
struct LineSplit {
  // `work` counts the floats that the stage loads.
  LineSplit(const View& result, int64_t work, int64_t threads);
  Range lines(const Task& task) const { return part(line_count, line_parts, task.index % line_parts); }
  Range channels(const Task& task) const;
  int64_t tasks() const { return line_parts * channel_parts; }

  int64_t line_count, channel_count;
  int64_t line_parts = 1, channel_parts = 1;
};

dense::Epilogue epilogue_of(const Activation& activation);

}  // namespace torchscribe::conv
