#include "conv/network.h"

#include <c10/core/MemoryFormat.h>

#include <algorithm>

#include "conv/filter.h"

namespace torchscribe::conv {
namespace {

using Kind = Operation::Kind;
using Strides = Operation::Strides;
using Order = std::array<int, 4>;  // from the fastest dimension to the slowest

constexpr Order kContiguous = {3, 2, 1, 0};
constexpr Order kChannelsLast = {1, 3, 2, 0};
// Far beyond any memory, and far enough from overflow for the arithmetic of a schedule.
constexpr double kMostElements = 1e12;

Layout dense_in(const Order& order, const Dims& sizes) {
  Layout layout{sizes};
  int64_t stride = 1;
  for (int dim : order) layout.strides[dim] = std::exchange(stride, stride * sizes[dim]);
  return layout;
}

bool is_dense_in(const Order& order, const Layout& layout) {
  const Dims strides = dense_in(order, layout.sizes).strides;
  return std::ranges::all_of(order,
                             [&](int dim) { return layout.sizes[dim] == 1 || layout.strides[dim] == strides[dim]; });
}

bool suggests_channels_last(const Layout& layout) {
  return c10::is_channels_last_strides_2d(c10::IntArrayRef(layout.sizes), c10::IntArrayRef(layout.strides));
}

// TensorIterator orders the dimensions by the first operand whose strides tell them apart.
Layout in_order_of(std::span<const Layout> operands, const Dims& sizes) {
  const auto compare = [&](int a, int b) {
    for (const Layout& operand : operands) {
      const auto stride = [&](int dim) { return operand.sizes[dim] == sizes[dim] ? operand.strides[dim] : 0; };
      if (stride(a) == 0 || stride(b) == 0) continue;
      if (stride(a) != stride(b)) return stride(a) < stride(b) ? -1 : 1;
      if (sizes[a] > sizes[b]) return 1;
    }
    return 0;
  };
  Order order = kContiguous;
  for (int next = 1; next < 4; ++next) {
    for (int moving = next, other = next - 1; other >= 0; --other) {
      const int comparison = compare(order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  }
  return dense_in(order, sizes);
}

Layout pointwise(std::span<const Layout> operands, const Dims& sizes, bool flat) {
  const auto all = [&](auto test) { return std::ranges::all_of(operands, test); };
  const Layout ordered = in_order_of(operands, sizes);
  if (!all([&](const Layout& operand) { return operand.rank == 4 && operand.sizes == sizes; })) return ordered;
  if (all(&Layout::is_contiguous)) return contiguous(sizes);
  if (!flat && all(&Layout::is_channels_last)) return channels_last(sizes);
  const bool alike = all([&](const Layout& operand) { return operand == operands[0]; });
  for (int dim = 0; dim < 4; ++dim) {
    if (!alike || (sizes[dim] > 1 && operands[0].strides[dim] != ordered.strides[dim])) return ordered;
  }
  return operands[0];
}

Layout normalized(const Layout& input) {
  const bool last = !input.is_contiguous() && (input.is_channels_last() || suggests_channels_last(input));
  return last ? channels_last(input.sizes) : contiguous(input.sizes);
}

// 0 if the window does not fit.
int64_t positions(int64_t size, const dense::Axis& axis, bool ceil_mode) {
  const int64_t room = size + 2 * axis.padding - axis.dilation * (axis.size - 1) - 1;
  if (room < 0) return 0;
  const int64_t count = (room + (ceil_mode ? axis.stride - 1 : 0)) / axis.stride + 1;
  return count - (ceil_mode && (count - 1) * axis.stride >= size + axis.padding);
}

std::optional<Dims> sizes_of(const Operation& operation, std::span<const Layout> operands) {
  Dims sizes = operands[0].sizes;
  const auto is_image = [](const Layout& operand) { return operand.rank == 4; };
  if (operation.kind == Kind::Combine ? std::ranges::none_of(operands, is_image)
                                      : !std::ranges::all_of(operands, is_image)) {
    return std::nullopt;
  }
  switch (operation.kind) {
    case Kind::Activate: return sizes;
    case Kind::Convolve:
      if (sizes[1] != operation.filter->inputs()) return std::nullopt;
      sizes[1] = operation.filter->outputs();
      [[fallthrough]];
    case Kind::MaxPool:
    case Kind::AveragePool:
      return Dims{sizes[0], sizes[1], positions(sizes[2], operation.y, operation.ceil_mode),
                  positions(sizes[3], operation.x, operation.ceil_mode)};
    case Kind::AdaptivePool: return Dims{sizes[0], sizes[1], operation.y.size, operation.x.size};
    case Kind::Upsample: return Dims{sizes[0], sizes[1], sizes[2] * operation.y.stride, sizes[3] * operation.x.stride};
    case Kind::Interleave: {
      const auto spread = [](int64_t size, const dense::Axis& axis) {
        return size * axis.stride - axis.padding - axis.size;
      };
      return Dims{sizes[0], sizes[1] / (operation.y.stride * operation.x.stride), spread(sizes[2], operation.y),
                  spread(sizes[3], operation.x)};
    }
    case Kind::Combine:
      if (operation.channels && operation.channels != sizes[1]) return std::nullopt;
      for (int dim = 0; dim < 4; ++dim) {
        const int64_t other = operands.back().sizes[dim];
        if (other != 1 && other != sizes[dim] && (sizes[dim] != 1 || operation.in_place)) return std::nullopt;
        sizes[dim] = std::max(sizes[dim], other);
      }
      return sizes;
    case Kind::Concatenate:
      for (const Layout& operand : operands.subspan(1)) {
        if (operand.sizes != Dims{sizes[0], operand.sizes[1], sizes[2], sizes[3]}) return std::nullopt;
        sizes[1] += operand.sizes[1];
      }
      return sizes;
  }
  return std::nullopt;
}

// Only a convolution sees a flat tensor as an image, once it has made it contiguous and given it a height.
bool flat_result_has_channels_last(const Operation& operation, Layout operand) {
  operand.strides[2] = operand.sizes[3] * operand.strides[3];
  if (operation.kind == Kind::Interleave) return suggests_channels_last(operand);
  return operation.filter && !operation.filter->is_normalized() && operand.is_contiguous() &&
         suggests_channels_last(operand);
}

Layout layout_of(const Operation& operation, std::span<const Layout> operands, const Dims& sizes, bool flat) {
  switch (operation.in_place ? Strides::OfOperand : operation.strides) {
    case Strides::Contiguous: return contiguous(sizes);
    case Strides::OfOperand: return operands[0];
    case Strides::Pointwise: return pointwise(operands, sizes, flat);
    case Strides::WithScalar: return in_order_of(operands, sizes);
    case Strides::Normalized: return flat ? contiguous(sizes) : normalized(operands[0]);
    case Strides::Suggested: break;
  }
  if (flat) return flat_result_has_channels_last(operation, operands[0]) ? channels_last(sizes) : contiguous(sizes);
  const Filter* filter = operation.filter.get();
  const bool last = std::ranges::all_of(operands, suggests_channels_last) || (filter && filter->is_channels_last());
  const Layout layout = last ? channels_last(sizes) : contiguous(sizes);
  return filter && filter->is_normalized() ? normalized(layout) : layout;
}

}  // namespace

bool Layout::is_contiguous() const { return is_dense_in(kContiguous, *this); }
bool Layout::is_channels_last() const { return is_dense_in(kChannelsLast, *this); }
Layout contiguous(const Dims& sizes) { return dense_in(kContiguous, sizes); }
Layout channels_last(const Dims& sizes) { return dense_in(kChannelsLast, sizes); }

std::optional<std::vector<Layout>> infer_layouts(const Network& network, std::span<const Layout> inputs) {
  std::vector<Layout> layouts(network.images);
  for (size_t index = 0; index < inputs.size(); ++index) layouts[network.inputs[index]] = inputs[index];
  for (const Operation& operation : network.operations) {
    std::vector<Layout> operands;
    for (ImageId operand : operation.operands) operands.push_back(layouts[operand]);
    const std::optional<Dims> sizes = sizes_of(operation, operands);
    if (!sizes || std::ranges::min(*sizes) < 1) return std::nullopt;
    if (1.0 * (*sizes)[0] * (*sizes)[1] * (*sizes)[2] * (*sizes)[3] > kMostElements) return std::nullopt;
    layouts[operation.result] = layout_of(operation, operands, *sizes, network.is_flat);
    if (network.is_flat) layouts[operation.result].strides[2] = 0;
  }
  return layouts;
}

}  // namespace torchscribe::conv
