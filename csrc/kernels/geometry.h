// The sizes and strides that eager gives to the results of operators.
#pragma once

#include <c10/util/DimVector.h>

#include <optional>
#include <span>

#include "kernels/lowering.h"

namespace torchscribe::kernels {

// Of a tensor that is not empty.
struct Geometry {
  c10::DimVector sizes;
  c10::DimVector strides;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const;
  // The stride along a dimension of `shape`, which this tensor broadcasts to: 0 where it repeats.
  int64_t stride_in(const c10::DimVector& shape, int64_t dim) const;
};

// Dimensions, the one that varies fastest first.
using DimOrder = c10::DimVector;

// The order of a dense tensor's dimensions in memory.
DimOrder memory_order(const Geometry& geometry);
Geometry row_major_geometry(const c10::DimVector& sizes);
Geometry channels_last_geometry(const c10::DimVector& sizes);  // of rank 4 or 5
bool is_row_major(const Geometry& geometry);
// Whether the strides are such that eager tries to keep the channels last.
bool has_channels_last(const Geometry& geometry);
Geometry dense_geometry(const c10::DimVector& sizes, const DimOrder& order);

// Of a pointwise operator's result, for operands that broadcast.
Geometry pointwise_geometry(std::span<const Geometry* const> operands);

// The geometry of a pointwise term, or of what a reduction folds, given those of the terms before it.
// Empty if the operands do not broadcast, or if the result is too large to index.
std::optional<Geometry> result_geometry(const Term& term, std::span<const Geometry> terms);

// The geometry of a Term::Kind::Join. Empty if its pieces do not fit together.
std::optional<Geometry> joined_geometry(const Term& term, std::span<const Geometry> terms);

}  // namespace torchscribe::kernels
