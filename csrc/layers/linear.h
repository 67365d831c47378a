// Runs a few frozen linear layers, each with the operators that follow it, as products over packed weights.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "dense/weights.h"
#include "ir/graph.h"

namespace torchscribe::layers {

// A constant matrix and bias. They are packed at their first use, so code that never runs costs no memory.
class Weights {
 public:
  struct Source {
    at::Tensor matrix;
    bool transposed = false;  // [columns, depth], as linear takes it
    at::Tensor bias;          // undefined, or [columns]

    // Equal for sources that pack alike. Weights hold their source, so no other tensor can come to have its addresses.
    std::string key() const;
  };

  static constexpr WeightFormat kFormat{c10::kFloat, WeightFormat::Layout::Panels};

  explicit Weights(Source source) : source_(std::move(source)) {}

  int64_t depth() const { return source_.matrix.size(source_.transposed); }
  const dense::PackedMatrix& packed() const;

 private:
  Source source_;
  mutable std::once_flag once_;
  mutable std::optional<dense::PackedMatrix> packed_;
};

// result = activation(input @ weights + addend) * factor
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
};

inline constexpr size_t kMaxLinearSteps = 6;

// `outputs` are indices of steps.
std::shared_ptr<const NativeKernel> make_linear_kernel(std::vector<LinearStep> steps, size_t inputs,
                                                       std::vector<int> outputs);

}  // namespace torchscribe::layers
