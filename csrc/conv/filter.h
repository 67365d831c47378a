// The weights of one frozen convolution, with the batch norm that follows it folded in.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace torchscribe::conv {

// y = x * factor + offset, for each channel.
struct Affine {
  std::vector<double> factors, offsets;
};

// But for a common power of two. Sums of such weights can be exact, and would not be once they were scaled.
bool holds_small_integers(const at::Tensor& weight);

// Each packed form is made when it is first asked for. Thread-safe.
class Filter {
 public:
  using Spread = std::optional<std::array<int64_t, 2>>;

  // `weight` is a float32 tensor of rank 3 or 4 that never changes. `after` has the bias as well as the batch norm.
  // `spread` holds the strides of a transposed convolution. The filter is then that of a plain one, whose outputs are
  // those of all the pixels that one position spreads to.
  Filter(at::Tensor weight, int64_t groups, const Affine& after, bool normalized, Spread spread);

  int64_t groups() const { return groups_; }
  int64_t inputs() const { return spread_ ? weight_.size(0) : weight_.size(1) * groups_; }
  int64_t outputs() const { return spread_ ? weight_.size(1) * (*spread_)[0] * (*spread_)[1] : weight_.size(0); }
  bool is_depthwise() const { return groups_ == inputs() && groups_ == outputs() && groups_ > 1; }
  bool is_channels_last() const { return weight_.suggest_memory_format() == c10::MemoryFormat::ChannelsLast; }
  bool is_normalized() const { return normalized_; }
  const float* bias() const { return bias_.data(); }  // readable for a panel past the end

  // [group][panel][tap][input][column], or [tap][channel] if it is depthwise.
  const float* direct() const;
  // [panel][position][input][column], for a tile of 2 or 4.
  const float* winograd(int64_t tile) const;
  // Not if eager's sums of these weights can be exact, as counts are, or if many are zero or tiny:
  // Winograd's transforms would round the first, and let inputs through the second.
  bool suits_winograd() const;

 private:
  struct Form {
    std::once_flag made;
    std::shared_ptr<float> data;
  };

  at::Tensor plain_weight() const;  // contiguous [output][input][y][x]
  std::shared_ptr<float> pack_depthwise() const;
  std::shared_ptr<float> pack_panels(int64_t tile) const;  // 0 for the direct form

  at::Tensor weight_;
  int64_t groups_;
  bool normalized_;
  Spread spread_;
  std::vector<float> scales_, bias_;
  mutable std::array<Form, 3> forms_;  // by half the tile
  mutable std::once_flag examined_;
  mutable bool suits_winograd_ = true;
};

}  // namespace torchscribe::conv
