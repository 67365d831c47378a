// A weight that is held narrow. In the IR, `tensor::widen(bytes, precision, sizes, dtype, transposed)` stands for it.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>
#include <vector>

#include "values/narrow_layout.h"
#include "values/primitive.h"

namespace torchscribe {

inline constexpr std::string_view kWiden = "tensor::widen";

inline const BlockLayout& layout_of(Precision precision) { return kBlockLayouts[static_cast<int>(precision)]; }
std::optional<Precision> find_narrow_precision(std::string_view name);

struct NarrowWeight {
  at::Tensor bytes;
  Precision precision = Precision::Float32;
  std::vector<int64_t> sizes;  // the first is the matrix's columns, and the others multiply to its depth
  c10::ScalarType dtype = c10::kFloat;
  bool transposed = false;  // it stands for the transpose of that

  // From the operands of tensor::widen. Raises unless they fit together.
  static NarrowWeight from(Args operands);
  // Those after the first.
  std::vector<Value> description() const;
  // Equal for weights that are alike, as long as both exist.
  std::string key() const;

  int64_t columns() const { return sizes[0]; }
  int64_t depth() const;
  std::vector<int64_t> sizes_of_bytes() const;

  // On the device of the bytes, with PyTorch's operators.
  at::Tensor widen() const;
};

}  // namespace torchscribe
