#include "kernels/views.h"

#include <ATen/TensorUtils.h>

#include <algorithm>

#include "kernels/operator_call.h"

namespace torchscribe::kernels {
namespace {

int64_t bound(const Value& given, int64_t otherwise, int64_t size) {
  if (given.is_none()) return otherwise;
  fuse_only_if(given.is_int());
  return std::clamp<int64_t>(given.as_int() < 0 ? given.as_int() + size : given.as_int(), 0, size);
}

int64_t checked_product(int64_t a, int64_t b) {
  fuse_only_if(!__builtin_mul_overflow(a, b, &a));
  return a;
}

// Whether dimensions of more than one element come in the order of their strides.
bool descends(const Geometry& geometry) {
  int64_t previous = INT64_MAX;
  for (int64_t dim = 0; dim < geometry.rank(); ++dim) {
    if (geometry.sizes[dim] == 1 || geometry.strides[dim] == 0) continue;
    if (geometry.strides[dim] >= std::exchange(previous, geometry.strides[dim])) return false;
  }
  return true;
}

}  // namespace

void Window::select(int64_t dim, int64_t position) {
  dim = wrap_dim(dim, geometry.rank());
  offset += wrap_dim(position, geometry.sizes[dim]) * geometry.strides[dim];
  geometry.sizes.erase(geometry.sizes.begin() + dim);
  geometry.strides.erase(geometry.strides.begin() + dim);
}

void Window::slice(int64_t dim, const Value& start, const Value& stop, const Value& step) {
  dim = wrap_dim(dim, geometry.rank());
  fuse_only_if(step.is_none() || (step.is_int() && step.as_int() > 0));
  const int64_t size = geometry.sizes[dim], every = step.is_none() ? 1 : step.as_int();
  const int64_t first = bound(start, 0, size);
  narrow(dim, first, bound(stop, size, size) - first);
  geometry.sizes[dim] = (geometry.sizes[dim] - 1) / every + 1;
  geometry.strides[dim] = checked_product(geometry.strides[dim], every);
}

void Window::narrow(int64_t dim, int64_t start, int64_t length) {
  dim = wrap_dim(dim, geometry.rank());
  start = wrap_dim(start, geometry.sizes[dim]);
  fuse_only_if(length > 0 && length <= geometry.sizes[dim] - start);
  offset += start * geometry.strides[dim];
  geometry.sizes[dim] = length;
}

void Window::unsqueeze(int64_t dim) {
  dim = wrap_dim(dim, geometry.rank() + 1);
  const int64_t stride = dim == geometry.rank() ? 1 : geometry.sizes[dim] * geometry.strides[dim];
  geometry.sizes.insert(geometry.sizes.begin() + dim, 1);
  geometry.strides.insert(geometry.strides.begin() + dim, stride);
}

void Window::permute(const c10::DimVector& order) {
  fuse_only_if(std::ssize(order) == geometry.rank());
  Geometry source = geometry;
  for (size_t i = 0; i < order.size(); ++i) {
    const int64_t dim = wrap_dim(order[i], source.rank());
    fuse_only_if(source.sizes[dim] != 0);  // it was named before
    geometry.sizes[i] = std::exchange(source.sizes[dim], 0);
    geometry.strides[i] = source.strides[dim];
  }
}

void Window::expand(const c10::DimVector& sizes) {
  const int64_t rank = std::ssize(sizes), added = rank - geometry.rank();
  fuse_only_if(added >= 0);
  Geometry result{sizes, c10::DimVector(rank)};
  int64_t bytes = sizeof(double);
  for (int64_t dim = rank; dim-- > 0;) {
    if (dim >= added) {
      const int64_t own = geometry.sizes[dim - added];
      if (sizes[dim] == -1) result.sizes[dim] = own;
      fuse_only_if(own == 1 || own == result.sizes[dim]);
      if (own == result.sizes[dim]) result.strides[dim] = geometry.strides[dim - added];
    } else if (sizes[dim] == 1 && dim + 1 < rank) {
      result.strides[dim] = result.sizes[dim + 1] * result.strides[dim + 1];
    }
    fuse_only_if(result.sizes[dim] > 0);
    bytes = checked_product(bytes, result.sizes[dim]);
  }
  geometry = std::move(result);
}

bool Window::reshape(c10::DimVector sizes) {
  int64_t known = 1;
  const auto inferred = std::ranges::find(sizes, -1);
  for (auto size = sizes.begin(); size != sizes.end(); ++size) {
    fuse_only_if(size == inferred || *size > 0);
    if (size != inferred) known = checked_product(known, *size);
  }
  if (inferred != sizes.end()) known *= * inferred = geometry.numel() / known;
  fuse_only_if(known == geometry.numel());
  std::optional<c10::DimVector> strides = at::detail::computeStride(geometry.sizes, geometry.strides, sizes);
  if (strides) geometry = {std::move(sizes), std::move(*strides)};
  return strides.has_value();
}

int64_t Window::index(std::span<const Value* const> parts) {
  int64_t skipped = geometry.rank(), dim = 0, indexed = -1;
  for (const Value* part : parts) skipped -= !part || part->is_int() || part->is(Kind::Slice);
  fuse_only_if(skipped >= 0);
  for (const Value* part : parts) {
    if (!part) {
      indexed = dim++;
    } else if (part->is_int()) {
      select(dim, part->as_int());
    } else if (part->is_none()) {
      unsqueeze(dim++);
    } else if (part->is(Kind::Slice)) {
      slice(dim++, part->as_slice().start, part->as_slice().stop, part->as_slice().step);
    } else {
      fuse_only_if(part->is(Kind::Ellipsis) && skipped >= 0);
      dim += std::exchange(skipped, -1);
    }
  }
  return indexed;
}

void Window::gather(int64_t dim, const Geometry& index) {
  dim = wrap_dim(dim, geometry.rank());
  extent = geometry.sizes[dim];
  step = geometry.strides[dim];
  select(dim, 0);
  // Otherwise eager's result might not be row-major.
  fuse_only_if(index.rank() == 0 || (descends(geometry) && descends(index)));
  index_strides.assign(geometry.rank(), 0);
  index_strides.insert(index_strides.begin() + dim, index.strides.begin(), index.strides.end());
  geometry.sizes.insert(geometry.sizes.begin() + dim, index.sizes.begin(), index.sizes.end());
  geometry.strides.insert(geometry.strides.begin() + dim, index.rank(), 0);
}

}  // namespace torchscribe::kernels
