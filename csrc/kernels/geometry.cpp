#include "kernels/geometry.h"

#include <c10/core/MemoryFormat.h>

#include <algorithm>
#include <numeric>

namespace torchscribe::kernels {
namespace {

using Operands = std::span<const Geometry* const>;

DimOrder row_major(int64_t rank) {
  DimOrder order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

// Dimensions of size 1 may have any stride.
bool is_dense_in(const Geometry& geometry, const DimOrder& order) {
  int64_t expected = 1;
  for (int64_t dim : order) {
    if (geometry.sizes[dim] != 1 && geometry.strides[dim] != expected) return false;
    expected *= geometry.sizes[dim];
  }
  return true;
}

bool is_dense(const Geometry& geometry) { return is_dense_in(geometry, memory_order(geometry)); }

enum class Verdict { Keep, Swap, Undecided };

// The first operand that has an opinion says whether dimension `inner` should indeed vary faster than `outer`.
Verdict judge(Operands operands, const c10::DimVector& shape, int64_t inner, int64_t outer) {
  for (const Geometry* operand : operands) {
    const int64_t inner_stride = operand->stride_in(shape, inner);
    const int64_t outer_stride = operand->stride_in(shape, outer);
    if (inner_stride == 0 || outer_stride == 0) continue;
    if (inner_stride != outer_stride) return inner_stride < outer_stride ? Verdict::Keep : Verdict::Swap;
    if (shape[inner] > shape[outer]) return Verdict::Swap;
  }
  return Verdict::Undecided;
}

// Verdicts are not a total order, so to agree with eager this has to be an insertion sort that steps over ties.
Geometry ordered_like(Operands operands, const c10::DimVector& shape) {
  DimOrder order = row_major(static_cast<int64_t>(shape.size()));
  for (size_t next = 1; next < order.size(); ++next) {
    size_t moving = next;
    for (size_t place = next; place-- > 0;) {
      const Verdict verdict = judge(operands, shape, order[place], order[moving]);
      if (verdict == Verdict::Keep) break;
      if (verdict == Verdict::Swap) std::swap(order[place], order[std::exchange(moving, place)]);
    }
  }
  return dense_geometry(shape, order);
}

Geometry preserved(const Geometry& source) {
  const Geometry* operands[] = {&source};
  return is_dense(source) ? source : ordered_like(operands, source.sizes);
}

Geometry iterated(Operands operands, const c10::DimVector& shape) {
  const auto all = [&](auto&& holds) {
    return std::ranges::all_of(operands, [&](const Geometry* g) { return holds(*g); });
  };
  // Eager's short cuts for operands of one layout. They differ from the sort in the strides of dimensions of size 1.
  if (all([&](const Geometry& g) { return g.sizes == shape; })) {
    const DimOrder channels_last = {1, 3, 2, 0};
    for (const DimOrder& order : {row_major(operands[0]->rank()), channels_last}) {
      if (order.size() == shape.size() && all([&](const Geometry& g) { return is_dense_in(g, order); })) {
        return dense_geometry(shape, order);
      }
    }
    if (is_dense(*operands[0]) && all([&](const Geometry& g) { return g.strides == operands[0]->strides; })) {
      return *operands[0];
    }
  }
  return ordered_like(operands, shape);
}

std::optional<c10::DimVector> broadcast(Operands operands) {
  c10::DimVector shape;
  for (const Geometry* operand : operands) {
    if (operand->sizes.size() > shape.size()) shape.insert(shape.begin(), operand->sizes.size() - shape.size(), 1);
    auto size = shape.end() - operand->rank();
    for (int64_t own : operand->sizes) {
      if (own != 1 && *size != 1 && own != *size) return std::nullopt;
      *size = std::max(*size, own);
      ++size;
    }
  }
  int64_t bytes = sizeof(double);
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return shape;
}

}  // namespace

int64_t Geometry::numel() const { return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

int64_t Geometry::stride_in(const c10::DimVector& shape, int64_t dim) const {
  const int64_t own = dim - (static_cast<int64_t>(shape.size()) - rank());
  return own < 0 || sizes[own] != shape[dim] ? 0 : strides[own];
}

DimOrder memory_order(const Geometry& geometry) {
  DimOrder order = row_major(geometry.rank());
  std::ranges::sort(order, {}, [&](int64_t dim) { return geometry.strides[dim]; });
  return order;
}

Geometry row_major_geometry(const c10::DimVector& sizes) { return dense_geometry(sizes, row_major(std::ssize(sizes))); }

Geometry channels_last_geometry(const c10::DimVector& sizes) {
  return dense_geometry(sizes, sizes.size() == 4 ? DimOrder{1, 3, 2, 0} : DimOrder{1, 4, 3, 2, 0});
}

bool is_row_major(const Geometry& geometry) { return is_dense_in(geometry, row_major(geometry.rank())); }

bool has_channels_last(const Geometry& geometry) {
  const c10::IntArrayRef sizes = geometry.sizes, strides = geometry.strides;
  return geometry.rank() == 4 ? c10::is_channels_last_strides_2d(sizes, strides)
                              : geometry.rank() == 5 && c10::is_channels_last_strides_3d(sizes, strides);
}

Geometry dense_geometry(const c10::DimVector& sizes, const DimOrder& order) {
  Geometry geometry{sizes, c10::DimVector(sizes.size())};
  int64_t stride = 1;
  for (int64_t dim : order) geometry.strides[dim] = std::exchange(stride, stride * sizes[dim]);
  return geometry;
}

Geometry pointwise_geometry(Operands operands) { return iterated(operands, broadcast(operands).value()); }

std::optional<Geometry> result_geometry(const Term& term, std::span<const Geometry> terms) {
  std::array<Geometry, 3> temporaries;  // a number is a 0-d tensor
  c10::SmallVector<const Geometry*, 3> operands;
  for (const Term::Use& use : term.uses) {
    Geometry& temporary = temporaries.at(operands.size());
    if (use.copied) temporary = preserved(terms[use.term]);
    operands.push_back(use.copied || use.term == Term::kNumber ? &temporary : &terms[use.term]);
  }
  const Operands all(operands.data(), operands.size());
  const std::optional<c10::DimVector> shape = broadcast(all);
  if (!shape) return std::nullopt;
  if (term.rule == StrideRule::Overwrite) {
    const Geometry& target = *operands.front();
    return target.sizes == *shape && is_dense(target) ? std::optional(target) : std::nullopt;
  }
  if (term.rule == StrideRule::Same) return *operands.front();
  if (term.rule == StrideRule::Preserve) return preserved(*operands.front());
  return term.rule == StrideRule::Contiguous ? row_major_geometry(*shape) : iterated(all, *shape);
}

std::optional<Geometry> joined_geometry(const Term& term, std::span<const Geometry> terms) {
  c10::DimVector sizes = terms[term.uses.front().term].sizes;
  int64_t length = 0;
  for (const Term::Use& use : term.uses) {
    length += sizes[term.dim] = terms[use.term].sizes[term.dim];
    if (terms[use.term].sizes != sizes) return std::nullopt;
  }
  sizes[term.dim] = length;
  const auto channels_last = [&](const Term::Use& use) { return has_channels_last(terms[use.term]); };
  return std::ranges::all_of(term.uses, channels_last) ? channels_last_geometry(sizes) : row_major_geometry(sizes);
}

}  // namespace torchscribe::kernels
