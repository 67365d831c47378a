// Runs a few frozen linear layers, each with the operators that follow it, as products over packed weights.
#pragma once

#include <memory>
#include <vector>

#include "layers/weights.h"

namespace torchscribe::layers {

// result = activation(input @ weights + addend) * factor. Only float32 has the last three, since eager rounds in
// between.
struct LinearStep {
  // Values are numbered: first the node's inputs, then the result of each step.
  struct Side {
    int value = -1;
    bool comes_first = false;  // it is the operator's left operand, which has the say in the result's strides
    bool in_place = false;
    explicit operator bool() const { return value >= 0; }
  };

  std::shared_ptr<const Weights> weights;
  int input = 0;
  bool needs_matrix = false;  // mm and addmm take no other rank
  Side addend;
  dense::Epilogue epilogue;  // the activation and its bounds
  Side factor;

  bool has_epilogue() const { return addend || factor || epilogue.activation != dense::Activation::None; }
};

inline constexpr size_t kMaxLinearSteps = 6;

// `outputs` are indices of steps.
std::shared_ptr<const NativeKernel> make_linear_kernel(std::vector<LinearStep> steps, size_t inputs,
                                                       std::vector<int> outputs);

}  // namespace torchscribe::layers
