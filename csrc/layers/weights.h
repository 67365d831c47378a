#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <optional>

#include "dense/weights.h"
#include "ir/graph.h"
#include "values/narrow_weight.h"

namespace torchscribe::layers {

// A constant matrix and bias. They are packed at their first use, so code that never runs costs no memory.
class Weights {
 public:
  struct Source {
    at::Tensor matrix;  // [columns, depth], unless it is narrow
    std::shared_ptr<const NarrowWeight> narrow;
    at::Tensor bias;  // undefined, or [columns]

    // Nullopt unless the variable is a constant matrix of floats, on either device. linear's is `by_rows`, and matmul's
    // is not.
    static std::optional<Source> of(const Variable& variable, bool by_rows);

    const at::Tensor& memory() const { return narrow ? narrow->bytes : matrix; }
    int64_t columns() const { return narrow ? narrow->columns() : matrix.size(0); }
    int64_t depth() const { return narrow ? narrow->depth() : matrix.size(1); }
    c10::ScalarType dtype() const { return narrow ? narrow->dtype : matrix.scalar_type(); }
    Precision precision() const;
    // Equal for sources that pack alike. Weights hold their source, so no other tensor can come to have its addresses.
    std::string key() const;
  };

  explicit Weights(Source source) : source_(std::move(source)) {}

  int64_t depth() const { return source_.depth(); }
  c10::ScalarType dtype() const { return source_.dtype(); }
  bool is_narrow() const { return source_.narrow != nullptr; }
  WeightFormat format() const { return {source_.precision()}; }
  // As autocast would give them to the operator, for a dtype other than their own.
  const dense::PackedMatrix& packed(c10::ScalarType dtype = c10::kFloat) const;

 private:
  struct Packing {
    std::once_flag once;
    std::optional<dense::PackedMatrix> matrix;
  };

  dense::PackedMatrix pack(c10::ScalarType dtype) const;

  Source source_;
  mutable Packing packings_[3];  // for float32, bfloat16 and float16
};

}  // namespace torchscribe::layers
