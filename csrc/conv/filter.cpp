#include "conv/filter.h"

#include <ATen/Parallel.h>

#include <bit>
#include <climits>
#include <cmath>
#include <span>

#include "dense/image.h"
#include "dense/weights.h"

namespace torchscribe::conv {
namespace {

constexpr int64_t kFloatsForOneThread = 1 << 16;

std::vector<float> padded(const std::vector<double>& values) {
  std::vector<float> result(values.begin(), values.end());
  result.resize(values.size() + dense::panel_width());
  return result;
}

constexpr double kFewestTerms = 16;  // of the size of a filter's largest weight, in its total

// As a power of two.
int lowest_bit_of(float weight) {
  const uint32_t bits = std::bit_cast<uint32_t>(weight);
  return static_cast<int>(bits >> 23 & 0xFF) - 150 + std::countr_zero(bits | 1 << 23);
}

bool is_generic(std::span<const float> weights) {
  double total = 0, largest = 0;
  size_t zeros = 0;
  int lowest_bit = INT_MAX;
  for (float weight : weights) {
    total += std::abs(weight);
    largest = std::max<double>(largest, std::abs(weight));
    zeros += weight == 0;
    if (weight != 0) lowest_bit = std::min(lowest_bit, lowest_bit_of(weight));
  }
  if (zeros == weights.size()) return true;
  return std::isfinite(total) && 4 * zeros <= weights.size() && total >= kFewestTerms * largest &&
         total > std::ldexp(1, lowest_bit + 24);
}

}  // namespace

bool holds_small_integers(const at::Tensor& weight) {
  constexpr int kBits = 12;
  const at::Tensor dense = weight.is_non_overlapping_and_dense() ? weight : weight.contiguous();
  float largest = 0;
  int lowest_bit = std::numeric_limits<float>::max_exponent;
  for (float value : std::span(dense.const_data_ptr<float>(), dense.numel())) {
    if (value == 0) continue;
    largest = std::max(largest, std::abs(value));
    lowest_bit = std::min(lowest_bit, lowest_bit_of(value));
    if (largest > std::ldexp(1, lowest_bit + kBits)) return false;
  }
  return true;
}

Filter::Filter(at::Tensor weight, int64_t groups, const Affine& after, bool normalized, Spread spread)
    : weight_(std::move(weight)),
      groups_(groups),
      normalized_(normalized),
      spread_(spread),
      scales_(padded(after.factors)),
      bias_(padded(after.offsets)) {}

const float* Filter::direct() const {
  Form& form = forms_[0];
  std::call_once(form.made, [&] { form.data = is_depthwise() ? pack_depthwise() : pack_panels(0); });
  return form.data.get();
}

const float* Filter::winograd(int64_t tile) const {
  Form& form = forms_[tile / 2];
  std::call_once(form.made, [&] { form.data = pack_panels(tile); });
  return form.data.get();
}

bool Filter::suits_winograd() const {
  std::call_once(examined_, [&] {
    const at::Tensor weight = plain_weight();
    const size_t depth = weight.numel() / outputs();
    for (int64_t output = 0; suits_winograd_ && output < outputs(); ++output) {
      suits_winograd_ = is_generic({weight.const_data_ptr<float>() + output * depth, depth});
    }
  });
  return suits_winograd_;
}

at::Tensor Filter::plain_weight() const {
  const at::Tensor weight = weight_.dim() == 3 ? weight_.unsqueeze(2) : weight_;
  if (!spread_) return weight.contiguous();
  const auto [down, across] = *spread_;
  const int64_t height = weight.size(2) / down, width = weight.size(3) / across;
  const at::Tensor phases = weight.view({inputs(), -1, height, down, width, across}).flip({2, 4});
  return phases.permute({3, 5, 1, 0, 2, 4}).contiguous().view({-1, inputs(), height, width});
}

std::shared_ptr<float> Filter::pack_depthwise() const {
  const at::Tensor weight = plain_weight();
  const float* from = weight.const_data_ptr<float>();
  const int64_t channels = outputs(), taps = weight.numel() / channels;
  std::shared_ptr<float> data = dense::allocate_weights(taps * channels + dense::kMostLanes);
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t c = 0; c < channels; ++c) data.get()[tap * channels + c] = from[c * taps + tap] * scales_[c];
  }
  std::fill_n(data.get() + taps * channels, dense::kMostLanes, 0.0f);
  return data;
}

std::shared_ptr<float> Filter::pack_panels(int64_t tile) const {
  const at::Tensor weight = plain_weight();
  const float* from = weight.const_data_ptr<float>();
  const int64_t width = dense::panel_width(), channels = weight.size(1), taps = weight.size(2) * weight.size(3);
  const int64_t depth = channels * taps, columns = outputs() / groups_, panels = (columns + width - 1) / width;
  const int64_t panel_size = (tile ? (tile + 2) * (tile + 2) : taps) * channels * width;
  std::shared_ptr<float> data = dense::allocate_weights(groups_ * panels * panel_size);
  at::parallel_for(0, groups_ * panels, kFloatsForOneThread / panel_size + 1, [&](int64_t begin, int64_t end) {
    std::vector<float> plain(depth * width);
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t column = panel % panels * width, output = panel / panels * columns + column;
      dense::pack(from + output * depth, depth, std::min(width, columns - column), 1, depth, plain.data());
      const auto finish = tile ? TORCHSCRIBE_HOST_ISA(transform_filter) : TORCHSCRIBE_HOST_ISA(arrange_filter);
      finish(plain.data(), &scales_[output], channels, tile ? tile : taps, data.get() + panel * panel_size);
    }
  });
  return data;
}

}  // namespace torchscribe::conv
