// All stages but the convolutions.
#include "conv/stages.h"

namespace torchscribe::conv {
namespace {

using Kind = Operation::Kind;

// Less than this is done sooner by one thread than shared out.
constexpr int64_t kLoadsForOneThread = 16 << 10;
// A run of pixels is still in the first-level cache when it is activated.
constexpr int64_t kRunFloats = 4 << 10;
constexpr int64_t kShortestRun = 16;

int64_t useful_threads(int64_t work, int64_t threads) {
  return std::clamp<int64_t>(work / kLoadsForOneThread, 1, threads);
}

void activate(const Activation& activation, float* values, int64_t count) {
  if (activation.kind != dense::Activation::None) dense::activate(values, 1, count, count, epilogue_of(activation));
}

// A stage that calls visit(task, image, y, x, pixels) for runs of pixels, which lie at even steps in all the step's
// views.
template <class Visit>
Stage over_runs(const Step& step, int64_t threads, Visit visit) {
  const View out = step.result;
  const auto joins_lines = [&](const View& view) {
    return view.offset(0, 1, 0) == view.offset(0, 0, 1) * out.width && out.width > 1;
  };
  const bool joined = joins_lines(out) && std::ranges::all_of(step.operands, joins_lines);
  const int64_t span = joined ? out.height * out.width : out.width;
  const int64_t longest = std::max(kShortestRun, kRunFloats / out.channels);
  const int64_t tasks = useful_threads(2 * out.count(), threads);
  return {tasks, 0, [=](const Task& task) {
            const Range pixels = part(out.pixels(), tasks, task.index);
            for (int64_t pixel = pixels.begin; pixel < pixels.end;) {
              const int64_t count = std::min({longest, span - pixel % span, pixels.end - pixel});
              const int64_t line = pixel / out.width;
              visit(task, line / out.height, line % out.height, pixel % out.width, count);
              pixel += count;
            }
          }};
}

// The part of a pooling window that lies inside the image.
struct Reach {
  int64_t first, count;
  int64_t counted;  // in an average
};

std::vector<Reach> reaches(const Operation& pool, const dense::Axis& axis, int64_t size, int64_t positions) {
  std::vector<Reach> result;
  for (int64_t index = 0; index < positions; ++index) {
    if (pool.kind == Kind::AdaptivePool) {
      const int64_t first = index * size / positions, count = divide_up((index + 1) * size, positions) - first;
      result.push_back({first, count, count});
      continue;
    }
    const int64_t start = index * axis.stride - axis.padding;
    const int64_t skipped = start < 0 ? divide_up(-start, axis.dilation) : 0;
    const int64_t count = std::min(axis.size, divide_up(size - start, axis.dilation)) - skipped;
    const int64_t with_padding = std::min(axis.size, size + axis.padding - start);
    result.push_back(
        {count > 0 ? start + skipped * axis.dilation : 0, count, pool.counts_padding ? with_padding : count});
  }
  return result;
}

}  // namespace

View::View(BufferId id, const Layout& layout) : buffer(id) {
  std::tie(batch, channels, height, width) = std::tuple_cat(layout.sizes);
  std::tie(image_step, channel_step, line_step, pixel_step) = std::tuple_cat(layout.strides);
}

bool View::is_dense() const {
  return Layout{{batch, channels, height, width}, {image_step, channel_step, line_step, pixel_step}}.is_channels_last();
}

int64_t View::offset(int64_t image, int64_t y, int64_t x) const {
  return (batch > 1 ? image * image_step : 0) + (height > 1 ? y * line_step : 0) + (width > 1 ? x * pixel_step : 0);
}

LineSplit::LineSplit(const View& result, int64_t work, int64_t threads)
    : line_count(result.lines()), channel_count(result.channels) {
  threads = useful_threads(work, threads);
  const int64_t blocks = std::max<int64_t>(channel_count / dense::kMostLanes, 1);
  const auto largest = [&](int64_t parts) { return divide_up(line_count, threads / parts) * divide_up(blocks, parts); };
  for (int64_t parts = 2; parts <= std::min(threads, blocks); ++parts) {
    if (largest(parts) < largest(channel_parts)) channel_parts = parts;
  }
  line_parts = std::min(line_count, threads / channel_parts);
}

Range LineSplit::channels(const Task& task) const {
  const int64_t index = task.index / line_parts;
  const Range blocks = part(channel_count / dense::kMostLanes, channel_parts, index);
  return {blocks.begin * dense::kMostLanes,
          index + 1 == channel_parts ? channel_count : blocks.end * dense::kMostLanes};
}

dense::Epilogue epilogue_of(const Activation& activation) {
  return {.activation = activation.kind, .low = activation.low, .high = activation.high};
}

Stage pooling_stage(const Step& step, int64_t threads) {
  const Operation& pool = *step.operation;
  const View in = step.operands[0], out = step.result;
  const LineSplit split(out, in.count() + out.count(), threads);
  return {split.tasks(), 0,
          [=, &pool, rows = reaches(pool, pool.y, in.height, out.height),
           columns = reaches(pool, pool.x, in.width, out.width), maximum = TORCHSCRIBE_HOST_ISA(pool_maximum),
           average = TORCHSCRIBE_HOST_ISA(pool_average)](const Task& task) {
            const Range lines = split.lines(task), channels = split.channels(task);
            for (int64_t line = lines.begin; line < lines.end; ++line) {
              const Reach& row = rows[line % out.height];
              const float* from = task[in] + in.offset(line / out.height, row.first, 0) + channels.begin;
              float* to = task[out] + line * out.width * out.channels + channels.begin;
              for (const Reach& column : columns) {
                const dense::PoolWindow window{.corner = from + column.first * in.channels,
                                               .rows = row.count,
                                               .row_step = pool.y.dilation * in.width * in.channels,
                                               .columns = column.count,
                                               .column_step = pool.x.dilation * in.channels,
                                               .channels = channels.size(),
                                               .out = std::exchange(to, to + out.channels)};
                pool.kind == Kind::MaxPool ? maximum(window) : average(window, row.counted * column.counted);
              }
            }
          }};
}

Stage combination_stage(const Step& step, int64_t threads) {
  return over_runs(step, threads, [step](const Task& task, int64_t image, int64_t y, int64_t x, int64_t pixels) {
    const Operation& operation = *step.operation;
    const auto read = [&](const View& view) -> dense::Pixels<const float> {
      return {task[view] + view.offset(image, y, x), view.offset(0, 0, 1), view.channels > 1};
    };
    const dense::Pixels<const float> factors{operation.factors.data(), 0, operation.channels > 0};
    float* out = task[step.result] + step.result.offset(image, y, x);
    const auto combine = TORCHSCRIBE_HOST_ISA(combine);
    combine({.combination = operation.combination,
             .a = read(step.operands[0]),
             .b = step.operands.size() > 1 ? read(step.operands[1]) : factors,
             .c = operation.offsets.empty() ? nullptr : operation.offsets.data(),
             .pixels = pixels,
             .channels = step.result.channels,
             .out = out});
    activate(step.activation, out, pixels * step.result.channels);
  });
}

Stage upsampling_stage(const Step& step, int64_t threads) {
  const View in = step.operands[0], out = step.result;
  const int64_t down = step.operation->y.stride, across = step.operation->x.stride, channels = in.channels;
  const int64_t tasks = useful_threads(2 * out.count(), threads);
  return {tasks, 0, [=, copy = TORCHSCRIBE_HOST_ISA(copy_pixels)](const Task& task) {
            const Range lines = part(out.lines(), tasks, task.index);
            for (int64_t line = lines.begin; line < lines.end; ++line) {
              for (int64_t x = 0; x < across; ++x) {
                copy({task[in] + line / down * in.width * channels, channels, 1},
                     {task[out] + (line * out.width + x) * channels, across * channels, 1}, in.width, channels);
              }
            }
          }};
}

Stage interleaving_stage(const Step& step, int64_t threads) {
  return over_runs(step, threads, [step](const Task& task, int64_t image, int64_t y, int64_t x, int64_t pixels) {
    const View &in = step.operands[0], &out = step.result;
    const dense::Axis &down = step.operation->y, &across = step.operation->x;
    float* const start = task[out] + out.offset(image, y, x);
    for (int64_t done = 0; done < pixels;) {
      const int64_t line = y + down.padding, place = x + across.padding, phase = place % across.stride;
      const int64_t count = std::min({across.stride - phase, out.width - x, pixels - done});
      const float* pixel = task[in] + in.offset(image, line / down.stride, place / across.stride);
      std::copy_n(pixel + (line % down.stride * across.stride + phase) * out.channels, count * out.channels,
                  start + done * out.channels);
      done += count, x += count;
      if (x == out.width) x = 0, ++y;
    }
    activate(step.activation, start, pixels * out.channels);
  });
}

Stage copying_stage(const Step& step, int64_t threads) {
  return over_runs(step, threads, [step](const Task& task, int64_t image, int64_t y, int64_t x, int64_t pixels) {
    const View& out = step.result;
    const auto copy = TORCHSCRIBE_HOST_ISA(copy_pixels);
    float* const start = task[out] + out.offset(image, y, x);
    int64_t channel = 0;
    for (const View& in : step.operands) {
      copy({task[in] + in.offset(image, y, x), in.pixel_step, in.channel_step},
           {start + channel * out.channel_step, out.pixel_step, out.channel_step}, pixels, in.channels);
      channel += in.channels;
    }
    activate(step.activation, start, pixels * out.channels);
  });
}

}  // namespace torchscribe::conv
