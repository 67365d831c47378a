// Where the elements of a view lie, worked out as eager does but with no tensor made.
// Each function throws Unfusable where eager would raise or give an empty tensor.
#pragma once

#include <span>

#include "kernels/geometry.h"

namespace torchscribe::kernels {

// A part of a tensor's memory. For a gather, it is the part that position 0 picks.
struct Window {
  Geometry geometry;
  int64_t offset = 0;  // in elements

  // Only for a gather:
  c10::DimVector index_strides;  // of the index tensor, along each dimension of the result
  int64_t extent = 0;            // the size of the dimension that is indexed
  int64_t step = 0;              // and its stride

  // Dimensions and positions may be negative.
  void select(int64_t dim, int64_t position);
  void slice(int64_t dim, const Value& start, const Value& stop, const Value& step);
  void narrow(int64_t dim, int64_t start, int64_t length);
  void unsqueeze(int64_t dim);
  void permute(const c10::DimVector& order);
  void expand(const c10::DimVector& sizes);
  // False, with nothing changed, if that takes a copy.
  bool reshape(c10::DimVector sizes);
  // Python's tensor[parts]. A null part stands for an index tensor: it takes a whole dimension, which is returned.
  int64_t index(std::span<const Value* const> parts);
  // Puts the dimensions of `index` in the place of `dim`.
  void gather(int64_t dim, const Geometry& index);
};

}  // namespace torchscribe::kernels
