#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"  // GCC 12 loses track of an optional vector
#endif

#include "passes/tensor_call.h"

#include <c10/core/Device.h>

#include "kernels/kernel.h"

namespace torchscribe {

Fact tensor_fact(std::optional<c10::ScalarType> dtype, Value device, std::optional<std::vector<Size>> sizes) {
  if (sizes && std::ssize(*sizes) > kMaxKnownRank) sizes.reset();
  return {.kinds = Type::of(Kind::Tensor),
          .plain = true,
          .dtype = dtype,
          .device = std::move(device),
          .sizes = std::move(sizes)};
}

std::vector<Size> broadcast(const std::vector<Size>& a, const std::vector<Size>& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  std::vector<Size> sizes = a;
  for (int64_t back = 1; back <= std::ssize(b); ++back) {
    Size &size = sizes.end()[-back], other = b.end()[-back];
    if (other == 1 || other == size) continue;
    size = size == 1 || other >= 0 ? other : size >= 0 ? size : kUnknownSize;
  }
  return sizes;
}

std::optional<int64_t> wrap_dim(std::optional<int64_t> dim, int64_t rank) {
  if (!dim || rank <= 0 || *dim < -rank || *dim >= rank) return std::nullopt;
  return *dim < 0 ? *dim + rank : *dim;
}

namespace tensor_rules {
namespace {

constexpr auto is_ordinary = kernels::is_supported;
int category(c10::ScalarType dtype) { return c10::isFloatingType(dtype) ? 2 : dtype != at::kBool; }

}  // namespace

// Dtypes

bool is_float(Dtype dtype) { return dtype && is_ordinary(*dtype) && c10::isFloatingType(*dtype); }

Dtype promote(const Call& in, std::span<const Fact* const> operands) {
  Dtype tiers[3];
  bool ranks_known = true;
  for (const Fact* operand : operands) {
    if (operand->is_none()) continue;
    if (operand->plain && !std::ranges::count(in.tensors, operand)) return std::nullopt;  // it is read as a number
    Dtype dtype = operand->kinds.is(Kind::Float)  ? in.default_dtype
                  : operand->kinds.is(Kind::Int)  ? at::kLong
                  : operand->kinds.is(Kind::Bool) ? at::kBool
                                                  : operand->dtype;
    if (!dtype || !is_ordinary(*dtype)) return std::nullopt;
    Dtype& tier = tiers[!operand->plain ? 2 : operand->rank() == 0];
    ranks_known &= !operand->plain || operand->sizes;
    if (!ranks_known && operand->plain && dtype != in.tensors[0]->dtype) return std::nullopt;
    tier = tier ? c10::promoteTypes(*tier, *dtype) : *dtype;
  }
  auto like_first = [&](const Fact* tensor) { return tensor->dtype == in.tensors[0]->dtype; };
  if (!ranks_known && !std::ranges::all_of(in.tensors, like_first)) return std::nullopt;
  Dtype result;
  for (Dtype tier : {tiers[2], tiers[1], tiers[0]}) {
    if (tier) result = result && category(*result) > category(*tier) ? c10::promoteTypes(*tier, *result) : *tier;
  }
  return result;
}

Dtype promote_arguments(const Call& in) {
  const Fact* operands[] = {&in["self"], &in["other"], &in["exponent"], &in["min"], &in["max"]};
  return promote(in, operands);
}

Dtype to_float(const Call& in, Dtype dtype) { return !dtype || is_float(dtype) ? dtype : in.default_dtype; }
Dtype if_float(Dtype dtype) { return is_float(dtype) ? dtype : std::nullopt; }

Dtype shared_dtype(const Call& in) {
  auto differs = [&](const Fact* tensor) { return tensor->dtype != in.tensors[0]->dtype; };
  return std::ranges::any_of(in.tensors, differs) ? std::nullopt : in.tensors[0]->dtype;
}

Dtype requested_dtype(const Call& in, Dtype otherwise) {
  const Fact& dtype = in["dtype"];
  if (dtype.is_none()) return otherwise;
  return dtype.constant && dtype.kinds.is(Kind::Dtype) ? Dtype(dtype.constant->as_dtype()) : std::nullopt;
}

Value requested_device(const Call& in, const Value& otherwise) {
  const Fact& device = in["device"];
  if (device.is_none()) return otherwise;
  if (!device.constant || !device.kinds.is(Kind::Device)) return {};
  c10::Device named = device.constant->as_device();
  return named == c10::Device(at::kCPU) || (named.is_cuda() && named.has_index()) ? named : Value();
}

// Sizes

Shape broadcast_all(const Call& in) {
  std::vector<Size> sizes;
  for (const Fact* tensor : in.tensors) {
    if (!tensor->sizes) return std::nullopt;
    sizes = broadcast(sizes, *tensor->sizes);
  }
  return sizes;
}

std::optional<std::span<const Fact>> ints_of(const Fact& list) {
  if (list.kinds.is(Kind::Int)) return std::span(&list, 1);
  return list.items && !list.kinds.is(Kind::Slice) ? std::optional<std::span<const Fact>>(*list.items) : std::nullopt;
}

Shape sizes_from(const Fact& list) {
  auto items = ints_of(list);
  if (!items) return std::nullopt;
  std::vector<Size> sizes;
  for (const Fact& item : *items) sizes.push_back(item.as_size());
  return sizes;
}

Size quotient(std::vector<Size> sizes, std::span<const Size> others) {
  int64_t divisor = 1, number = 1;
  for (Size other : others) {
    auto match = std::ranges::find(sizes, other);
    if (is_symbol(other) && match != sizes.end()) {
      sizes.erase(match);
    } else if (other <= 0 || __builtin_mul_overflow(divisor, other, &divisor)) {
      return kUnknownSize;
    }
  }
  std::vector<Size> symbols;
  for (Size size : sizes) {
    if (size < 0) symbols.push_back(size);
    if (size >= 0 && __builtin_mul_overflow(number, size, &number)) return kUnknownSize;
  }
  if (symbols.empty()) return number / divisor;
  return symbols.size() == 1 && number == divisor ? symbols[0] : kUnknownSize;
}

Shape with_size(Shape sizes, std::optional<int64_t> dim, Size size) {
  if (!sizes || !dim) return std::nullopt;
  (*sizes)[*dim] = size;
  return sizes;
}

Shape without_dim(Shape sizes, std::optional<int64_t> dim) {
  if (!sizes || !dim) return std::nullopt;
  sizes->erase(sizes->begin() + *dim);
  return sizes;
}

Shape with_new_dim(Shape sizes, std::optional<int64_t> dim, Size size) {
  if (!sizes || !dim) return std::nullopt;
  sizes->insert(sizes->begin() + *dim, size);
  return sizes;
}

Shape rank_only(const Fact& tensor) {
  return tensor.sizes ? Shape(std::vector(tensor.rank(), kUnknownSize)) : std::nullopt;
}

}  // namespace tensor_rules
}  // namespace torchscribe
