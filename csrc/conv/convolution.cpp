// The ways to run a convolution, and the choice among them.
#include <bit>
#include <cmath>
#include <limits>

#include "conv/filter.h"
#include "conv/stages.h"

namespace torchscribe::conv {
namespace {

// Costs are counted in multiply-adds of one float.
constexpr int64_t kWorkForOneThread = 64 << 10;
// Fetching a weight costs as much as using it for this many rows: from a shared cache, and from memory.
constexpr int64_t kRowsPerFetch = 4;
constexpr int64_t kRowsPerColdFetch = 10;
constexpr int64_t kCopyCost = 8;
// For each position and channel of a Winograd tile.
constexpr int64_t kTransformCost = 12;

// The rows of one task should stay in the second-level cache while the weights pass by.
constexpr int64_t kBlockFloats = 32 << 10;
constexpr int64_t kFewestBlockRows = 48;
constexpr int64_t kMostBlockRows = 384;
constexpr int64_t kWinogradBlockRows = 24;
// Beyond this depth, the cost of starting a tile no longer shows.
constexpr int64_t kShallowDepth = 80;
// Keeps the positions of a tile in different sets of the cache.
constexpr int64_t kPositionGap = 16;

// A product, cut into blocks of rows and groups of panels.
struct ProductSplit {
  struct Shape {
    int64_t units, unit_rows;  // a block is a whole number of units
    int64_t block_rows;        // that the cache would like
    int64_t panels, depth;
    int64_t row_cost;  // of preparing a row, which each group of panels pays again
  };

  ProductSplit(const Shape& shape, int64_t threads) : units(shape.units), panels(shape.panels) {
    const int64_t rows = units * shape.unit_rows, panel_work = shape.depth * dense::panel_width();
    threads = std::clamp<int64_t>((rows + kRowsPerFetch) * panels * panel_work / kWorkForOneThread, 1, threads);
    const int64_t wanted = std::max<int64_t>((rows + shape.block_rows / 2) / shape.block_rows, 1);
    int64_t best = std::numeric_limits<int64_t>::max();
    for (int64_t across = 1; across <= std::min(threads, panels); ++across) {
      const int64_t down = std::min(units, round_up(wanted, threads / across));
      const int64_t block = divide_up(units, down) * shape.unit_rows;
      const int64_t cost = divide_up(down * across, threads) *
                           ((block + kRowsPerFetch) * divide_up(panels, across) * panel_work + block * shape.row_cost);
      if (cost < best) best = cost, blocks = down, groups = across;
    }
  }

  int64_t tasks() const { return blocks * groups; }
  int64_t most_units() const { return divide_up(units, blocks); }
  Range units_of(const Task& task) const { return part(units, blocks, task.index % blocks); }
  Range panels_of(const Task& task) const { return part(panels, groups, task.index / blocks); }

  int64_t units, panels;
  int64_t blocks = 1, groups = 1;
};

int64_t extent(const dense::Axis& axis) { return axis.dilation * (axis.size - 1) + 1; }
bool is_identity(const dense::Axis& axis) { return axis.size == 1 && axis.stride == 1 && axis.padding == 0; }

View upend(View view) {
  std::swap(view.height, view.width);
  std::swap(view.line_step, view.pixel_step);
  return view;
}

// The epilogue for a part of the result that starts at this pixel and channel.
dense::Epilogue epilogue_at(const Step& step, const Task& task, int64_t pixel, int64_t channel) {
  dense::Epilogue epilogue = epilogue_of(step.activation);
  epilogue.bias = step.operation->filter->bias() + channel;
  if (step.addend) epilogue.addend = task[*step.addend] + pixel * step.result.channels + channel;
  epilogue.addend_stride = step.result.channels;
  return epilogue;
}

bool needs_second_pass(const Activation& activation) {
  return activation.kind != dense::Activation::None && activation.kind != dense::Activation::Clamp;
}

void run_product(const dense::Product& product) {
  static const auto multiply_shallow = TORCHSCRIBE_HOST_ISA(multiply_shallow);
  const bool shallow = product.taps * product.depth <= kShallowDepth && product.rows >= dense::kTileRows;
  shallow ? multiply_shallow(product) : dense::multiply(product);
}

// A product whose rows are the windows of the image, read where they lie. If the image needs padding or has other
// strides, a task first copies the band of lines that it reads.
class Direct {
 public:
  Direct(const Step& step, int64_t threads)
      : step_(step),
        upended_(step.operands[0].height == 1 && is_identity(step.operation->y)),
        y_(upended_ ? step.operation->x : step.operation->y),
        x_(upended_ ? step.operation->y : step.operation->x),
        in_(upended_ ? upend(step.operands[0]) : step.operands[0]),
        out_(upended_ ? upend(step.result) : step.result),
        groups_(step.operation->filter->groups()),
        weights_(step.operation->filter->direct()),
        banded_(y_.padding || x_.padding || !in_.is_dense()),
        pointwise_(!banded_ && is_identity(y_) && is_identity(x_)),
        line_floats_((in_.width + 2 * x_.padding) * in_.channels),
        depth_(y_.size * x_.size * in_.channels / groups_),
        group_panels_(divide_up(out_.channels / groups_, dense::panel_width())),
        split_(shape(), threads) {
    // Neighbouring taps of a line are one run of floats, and so are those of a column.
    const int64_t runs = groups_ == 1 && x_.dilation == 1 ? 1 : x_.size;
    const int64_t rows = upended_ && groups_ == 1 && y_.dilation == 1 ? 1 : y_.size;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t run = 0; run < runs; ++run) {
        taps_.push_back(row * y_.dilation * line_floats_ + run * x_.dilation * in_.channels);
      }
    }
  }

  Stage stage() const {
    const int64_t lines = split_.most_units(), images = divide_up(lines - 1, out_.height) + 1;
    const int64_t band = banded_ ? (lines * y_.stride + images * extent(y_)) * line_floats_ : 0;
    return {split_.tasks(), offset_floats() + band, *this};
  }

  void operator()(const Task& task) const {
    const Range units = split_.units_of(task), panels = split_.panels_of(task);
    const int64_t unit_rows = pointwise_ ? 1 : out_.width, pixel = units.begin * unit_rows;
    const int64_t width = dense::panel_width(), columns = out_.channels / groups_;
    dense::Product product{.rows = units.size() * unit_rows, .depth = depth_ / std::ssize(taps_)};
    product.taps = std::ssize(taps_);
    product.panel_stride = depth_ * width;
    product.prefetch = true;
    product.c_stride = out_.channels;
    const float* a = task[in_];
    if (pointwise_) {
      a += pixel * in_.channels;
      product.a_stride = in_.channels;
    } else {
      int64_t* offsets = reinterpret_cast<int64_t*>(task.scratch);
      a = locate_windows(a, units, offsets, task.scratch + offset_floats());
      product.row_offsets = offsets;
      product.tap_offsets = taps_.data();
    }
    for (int64_t panel = panels.begin; panel < panels.end;) {
      const int64_t group = panel / group_panels_, column = panel % group_panels_ * width;
      const int64_t end = std::min(panels.end, (group + 1) * group_panels_), channel = group * columns + column;
      product.a = a + group * (in_.channels / groups_);
      product.b = weights_ + panel * product.panel_stride;
      product.columns = std::min((end - panel) * width, columns - column);
      product.c = task[out_] + pixel * out_.channels + channel;
      product.epilogue = epilogue_at(step_, task, pixel, channel);
      run_product(product);
      panel = end;
    }
  }

 private:
  ProductSplit::Shape shape() const {
    const int64_t fresh = in_.channels * std::min(y_.size, y_.stride) * std::min(x_.size, x_.stride);
    return {.units = pointwise_ ? out_.pixels() : out_.lines(),
            .unit_rows = pointwise_ ? 1 : out_.width,
            .block_rows = std::clamp(kBlockFloats / (fresh + out_.channels), kFewestBlockRows, kMostBlockRows),
            .panels = groups_ * group_panels_,
            .depth = depth_,
            .row_cost = fresh * kCopyCost};
  }

  int64_t offset_floats() const {
    return pointwise_ ? 0 : round_up(split_.most_units() * out_.width * 2, dense::kMostLanes);
  }

  // Writes where the window of each pixel of these lines starts, and returns what that is counted from.
  const float* locate_windows(const float* input, Range lines, int64_t* offsets, float* band) const {
    for (int64_t line = lines.begin, filled = 0; line < lines.end;) {
      const int64_t image = line / out_.height, first = line % out_.height;
      const int64_t count = std::min(lines.end - line, out_.height - first), top = first * y_.stride - y_.padding;
      const int64_t start = banded_ ? filled : image * in_.height + top;
      for (int64_t y = 0; y < count; ++y) {
        for (int64_t x = 0; x < out_.width; ++x) {
          *offsets++ = (start + y * y_.stride) * line_floats_ + x * x_.stride * in_.channels;
        }
      }
      const int64_t read = (count - 1) * y_.stride + extent(y_);
      if (banded_) copy_lines(input, image, {top, top + read}, band + filled * line_floats_);
      filled += read;
      line += count;
    }
    return banded_ ? band : input;
  }

  void copy_lines(const float* input, int64_t image, Range lines, float* to) const {
    const Range inside{std::clamp<int64_t>(0, lines.begin, lines.end), std::clamp(in_.height, lines.begin, lines.end)};
    std::fill_n(to, (inside.begin - lines.begin) * line_floats_, 0.0f);
    std::fill_n(to + (inside.end - lines.begin) * line_floats_, (lines.end - inside.end) * line_floats_, 0.0f);
    to += (inside.begin - lines.begin) * line_floats_;
    const auto copy = TORCHSCRIBE_HOST_ISA(copy_pixels);
    const int64_t margin = x_.padding * in_.channels, pixel_step = upended_ ? in_.line_step : in_.pixel_step;
    const int64_t at_once = upended_ ? inside.size() : 1;
    for (int64_t y = inside.begin; y < inside.end; y += at_once, to += line_floats_) {
      std::fill_n(to, margin, 0.0f);
      std::fill_n(to + line_floats_ - margin, margin, 0.0f);
      copy({input + in_.offset(image, y, 0), pixel_step, in_.channel_step}, {to + margin, in_.channels, 1},
           at_once * in_.width, in_.channels);
    }
  }

  Step step_;
  bool upended_;  // tasks are made of lines, so an image of one line is taken as one column
  dense::Axis y_, x_;
  View in_, out_;
  int64_t groups_;
  const float* weights_;
  bool banded_, pointwise_;
  int64_t line_floats_, depth_, group_panels_;
  ProductSplit split_;
  std::vector<int64_t> taps_;
};

// A task transforms a block of tiles. Then, one panel at a time, it makes a product for each position and transforms
// the results back while they are in the cache. The pixels that the transforms cannot vouch for are computed directly.
class Winograd {
 public:
  Winograd(const Step& step, int64_t tile, int64_t threads)
      : step_(step),
        in_(step.operands[0]),
        out_(step.result),
        weights_(step.operation->filter->winograd(tile)),
        direct_weights_(step.operation->filter->direct()),
        padding_(in_.channels),
        tile_(tile),
        positions_((tile + 2) * (tile + 2)),
        down_(divide_up(out_.height, tile)),
        across_(divide_up(out_.width, tile)),
        split_({.units = out_.batch * down_ * across_,
                .unit_rows = 1,
                .block_rows = kWinogradBlockRows,
                .panels = divide_up(out_.channels, dense::panel_width()),
                .depth = positions_ * in_.channels,
                .row_cost = positions_ * in_.channels * kTransformCost},
               threads),
        input_step_(round_up(split_.most_units() * in_.channels, 2 * kPositionGap) + kPositionGap),
        output_step_(round_up(split_.most_units() * dense::panel_width(), 2 * kPositionGap) + kPositionGap) {}

  // The tile that costs least, or 0 if the direct way does.
  static int64_t best_tile(const Operation& operation, const View& in, const View& out) {
    const auto fits = [](const dense::Axis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
    if (!fits(operation.y) || !fits(operation.x) || operation.filter->groups() > 1) return 0;
    if (std::min(in.channels, out.channels) < dense::kMostLanes) return 0;
    const double weights = in.channels * out.channels;
    double least = std::max(out.pixels(), kRowsPerColdFetch) * 9 * weights;
    int64_t best = 0;
    for (int64_t tile : {2, 4}) {
      const int64_t tiles = out.batch * divide_up(out.height, tile) * divide_up(out.width, tile);
      const double transforms = 1.0 * tiles * kTransformCost * (in.channels + out.channels);
      const double cost = (tile + 2) * (tile + 2) * (std::max(tiles, kRowsPerColdFetch) * weights + transforms);
      if (cost < least) least = cost, best = tile;
    }
    return best && operation.filter->suits_winograd() ? best : 0;
  }

  Stage stage() const {
    return {split_.tasks(), positions_ * (input_step_ + output_step_) + split_.most_units(), *this};
  }

  void operator()(const Task& task) const {
    const Range tiles = split_.units_of(task), panels = split_.panels_of(task);
    const int64_t width = dense::panel_width();
    float* const inputs = task.scratch;
    float* const sums = inputs + positions_ * input_step_;
    const auto transform_input = TORCHSCRIBE_HOST_ISA(transform_input);
    const auto transform_output = TORCHSCRIBE_HOST_ISA(transform_output);
    auto* const light = reinterpret_cast<dense::TilePixels*>(sums + positions_ * output_step_);
    for_each_tile(tiles, [&](int64_t row, int64_t image, int64_t top, int64_t left) {
      light[row] = transform_input({tile_, in_.height, in_.width, in_.channels, top - step_.operation->y.padding,
                                    left - step_.operation->x.padding, in_.channels, input_step_},
                                   task[in_] + in_.offset(image, 0, 0), inputs + row * in_.channels);
    });
    Pixels doubtful;
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const int64_t channel = panel * width, columns = std::min(width, out_.channels - channel);
      dense::Product product{.rows = tiles.size(), .columns = round_up(columns, dense::vector_lanes())};
      product.depth = product.a_stride = in_.channels;
      product.panel_stride = in_.channels * width;
      product.prefetch = true;
      product.c_stride = width;
      for (int64_t position = 0; position < positions_; ++position) {
        product.a = inputs + position * input_step_;
        product.b = weights_ + (panel * positions_ + position) * product.panel_stride;
        product.c = sums + position * output_step_;
        run_product(product);
      }
      for_each_tile(tiles, [&](int64_t row, int64_t image, int64_t top, int64_t left) {
        const int64_t pixel = image * out_.height * out_.width;
        const dense::Epilogue epilogue = epilogue_at(step_, task, pixel, channel);
        float* const out = task[out_] + pixel * out_.channels + channel;
        const dense::TilePixels small =
            transform_output({tile_, out_.height, out_.width, out_.channels, top, left, columns, output_step_},
                             sums + row * width, epilogue, out);
        for (int64_t y = top; needs_second_pass(step_.activation) && y < std::min(top + tile_, out_.height); ++y) {
          dense::activate(out + (y * out_.width + left) * out_.channels, std::min(tile_, out_.width - left), columns,
                          out_.channels, epilogue);
        }
        for (dense::TilePixels rest = light[row] | small; rest; rest &= rest - 1) {
          const int64_t y = top + std::countr_zero(rest) / tile_, x = left + std::countr_zero(rest) % tile_;
          if (y < out_.height && x < out_.width) doubtful.push_back({image, y, x});
          if (doubtful.size() == kDirectRows) compute_directly(task, panel, doubtful);
        }
      });
      if (!doubtful.empty()) compute_directly(task, panel, doubtful);
    }
  }

 private:
  static constexpr size_t kDirectRows = 48, kWidestPanel = 4 * dense::kMostLanes;
  using Pixels = c10::SmallVector<std::array<int64_t, 3>, kDirectRows>;  // image, y and x

  // Empties `pixels`.
  void compute_directly(const Task& task, int64_t panel, Pixels& pixels) const {
    const int64_t width = dense::panel_width(), channel = panel * width;
    const int64_t columns = std::min(width, out_.channels - channel);
    const auto offset_of = [&](size_t row) {
      const auto [image, y, x] = pixels[row];
      return ((image * out_.height + y) * out_.width + x) * out_.channels + channel;
    };
    const float* taps[kDirectRows * 9];
    float results[kDirectRows * kWidestPanel];
    for (size_t row = 0; row < pixels.size(); ++row) {
      for (int64_t tap = 0; tap < 9; ++tap) {
        const int64_t y = pixels[row][1] + tap / 3 - step_.operation->y.padding;
        const int64_t x = pixels[row][2] + tap % 3 - step_.operation->x.padding;
        const bool inside = y >= 0 && y < in_.height && x >= 0 && x < in_.width;
        taps[row * 9 + tap] = inside ? task[in_] + in_.offset(pixels[row][0], y, x) : padding_.data();
      }
      if (step_.addend) std::copy_n(task[*step_.addend] + offset_of(row), columns, results + row * width);
    }
    dense::Product product{.rows = std::ssize(pixels), .columns = columns, .depth = in_.channels, .taps = 9};
    product.a_pointers = taps;
    product.panel_stride = 9 * in_.channels * width;
    product.b = direct_weights_ + panel * product.panel_stride;
    product.c = results;
    product.epilogue = epilogue_at(step_, task, 0, channel);
    product.c_stride = product.epilogue.addend_stride = width;
    if (step_.addend) product.epilogue.addend = results;
    dense::multiply(product);
    for (size_t row = 0; row < pixels.size(); ++row)
      std::copy_n(results + row * width, columns, task[out_] + offset_of(row));
    pixels.clear();
  }

  template <class Visit>
  void for_each_tile(Range tiles, Visit visit) const {
    int64_t x = tiles.begin % across_, y = tiles.begin / across_ % down_, image = tiles.begin / across_ / down_;
    for (int64_t row = 0; row < tiles.size(); ++row) {
      visit(row, image, y * tile_, x * tile_);
      if (++x == across_) x = 0, ++y;
      if (y == down_) y = 0, ++image;
    }
  }

  Step step_;
  View in_, out_;
  const float* weights_;
  const float* direct_weights_;
  std::vector<float> padding_;  // a pixel of zeros
  int64_t tile_, positions_, down_, across_;
  ProductSplit split_;
  int64_t input_step_, output_step_;
};

Stage depthwise_stage(const Step& step, int64_t threads) {
  const Operation& operation = *step.operation;
  const View in = step.operands[0], out = step.result;
  const Activation activation = step.activation;
  const bool clamps = activation.kind == dense::Activation::Clamp;
  const LineSplit split(out, out.count() * operation.y.size * operation.x.size / 2, threads);
  return {split.tasks(), 0, [=, &operation, weights = operation.filter->direct()](const Task& task) {
            const Range lines = split.lines(task), channels = split.channels(task);
            const auto convolve = TORCHSCRIBE_HOST_ISA(convolve_depthwise);
            for (int64_t line = lines.begin; line < lines.end; ++line) {
              float* const to = task[out] + line * out.width * out.channels + channels.begin;
              convolve({.y = operation.y,
                        .x = operation.x,
                        .image = task[in] + in.offset(line / out.height, 0, 0) + channels.begin,
                        .height = in.height,
                        .width = in.width,
                        .pixel_step = in.channels,
                        .channels = channels.size(),
                        .weights = weights + channels.begin,
                        .bias = operation.filter->bias() + channels.begin,
                        .low = clamps ? activation.low : -INFINITY,
                        .high = clamps ? activation.high : INFINITY,
                        .line = line % out.height,
                        .out_width = out.width,
                        .out = to});
              if (needs_second_pass(activation)) {
                dense::activate(to, out.width, channels.size(), out.channels, epilogue_of(activation));
              }
            }
          }};
}

}  // namespace

bool takes_addend(const Operation& convolution) { return !convolution.filter->is_depthwise(); }

bool reads_any_strides(const Operation& convolution, const View& operand, const View& result) {
  return !convolution.filter->is_depthwise() && !Winograd::best_tile(convolution, operand, result);
}

Stage convolution_stage(const Step& step, int64_t threads) {
  if (step.operation->filter->is_depthwise()) return depthwise_stage(step, threads);
  const int64_t tile = Winograd::best_tile(*step.operation, step.operands[0], step.result);
  return tile ? Winograd(step, tile, threads).stage() : Direct(step, threads).stage();
}

}  // namespace torchscribe::conv
