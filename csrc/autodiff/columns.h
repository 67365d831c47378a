// A large tensor with a short dimension, such as the corners of all pairs of boxes, is often taken apart along it.
// Each part is then computed from the same part of the operands, so that the whole is never made and vectors run along
// the long dimensions.
#pragma once

#include "autodiff/trace.h"

namespace torchscribe::autodiff {

class Columns {
 public:
  // Gives equal values for the views that an operator has just made.
  Argument rewrite(const Argument& views);
  // Whether a backward pass that reaches these steps takes all the parts of each whole, or none. Eager sends zeros
  // through the others, which an infinite slope turns into NaN.
  bool go_together(const std::vector<bool>& reached) const;

 private:
  Traced column(Traced x, int64_t dim, int64_t position);

  std::map<std::tuple<StepId, int64_t, int64_t>, Traced> known_;
  std::map<std::pair<StepId, int64_t>, StepIds> parts_;  // of each step that is bypassed, along a dimension
};

}  // namespace torchscribe::autodiff
