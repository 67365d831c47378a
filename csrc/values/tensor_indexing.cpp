// tensor[index] and tensor[index] = value. ATen applies the indices; reading them from Python values is ours.
#define AT_PER_OPERATOR_HEADERS
#include <ATen/DeviceGuard.h>
#include <ATen/TensorIndexing.h>
#include <c10/util/SmallVector.h>
#include <torch/headeronly/version.h>

#include <algorithm>

#include "values/internal.h"

namespace torchscribe::values {
namespace {

using at::indexing::TensorIndex;
using Indices = c10::SmallVector<TensorIndex, 6>;

TensorIndex slice_index(const Slice& slice) {
  using at::indexing::INDEX_MAX;
  using at::indexing::INDEX_MIN;
  auto representable = [](int64_t number) { return c10::SymInt(std::max(number, INDEX_MIN)); };
  int64_t step = slice_step(slice);
  int64_t start = slice_bound(slice.start, 0);
  int64_t stop = slice_bound(slice.stop, INDEX_MAX);
  return at::indexing::Slice(representable(start), representable(stop), representable(step));
}

// Bools make a mask, and any other numbers are read as positions.
at::Tensor sequence_index(const Value& sequence) {
  c10::ScalarType found = infer_dtype(sequence);
  return tensor_from_items(sequence, found == at::kBool || found == at::kByte ? found : at::kLong);
}

TensorIndex one_index(const Value& part) {
  switch (part.kind()) {
    case Kind::Int: return c10::SymInt(part.as_int());
    case Kind::Slice: return slice_index(part.as_slice());
    case Kind::None: return at::indexing::None;
    case Kind::Ellipsis: return at::indexing::Ellipsis;
    case Kind::Bool: return part.as_bool();
    case Kind::Tensor: return part.as_tensor();
    case Kind::Tuple:
    case Kind::List:
    case Kind::Str: return sequence_index(part);
    default:
      if (unwrap_enum(part).is_int()) return one_index(unwrap_enum(part));
      fail(IndexError,
           "only integers, slices (`:`), ellipsis (`...`), None and long or byte Variables are valid indices (got ",
           type_name(part), ")");
  }
}

// As in old NumPy, a short list that holds more than numbers stands for a tuple.
bool spans_dimensions(const Value& index) {
  constexpr size_t kShortList = 32;
  if (!index.is(Kind::List)) return index.is(Kind::Tuple);
  const std::vector<Value>& items = index.as_list().items;
  return items.size() < kShortList && std::ranges::any_of(
                                          items,
                                          [](const Value& item) {
                                            return item.is_tensor() || item.is_sequence() || item.is(Kind::Slice) ||
                                                   item.is(Kind::Ellipsis) || item.is_none();
                                          });
}

Indices indices_of(const Value& index) {
  Indices indices;
  if (!spans_dimensions(index)) {
    indices.push_back(one_index(index));
    return indices;
  }
  for (const Value& part : index.as_sequence().items) indices.push_back(one_index(part));
  // ATen takes a shortcut for a lone bool or slice that Python takes only when it is not inside a tuple.
  if (indices.size() == 1 && !indices[0].is_ellipsis()) indices.emplace_back(at::indexing::Ellipsis);
  return indices;
}

// A second ellipsis can lead past the last dimension, where ATen would read a size that is not there.
void check_ellipses(const at::Tensor& tensor, const Indices& indices) {
  if (std::ranges::count_if(indices, &TensorIndex::is_ellipsis) < 2) return;
  auto after_first = std::ranges::find_if(indices, &TensorIndex::is_ellipsis) + 1;
  auto second = std::find_if(after_first, indices.end(), std::mem_fn(&TensorIndex::is_ellipsis));
  bool skips_dimensions = at::indexing::impl::count_specified_dimensions(indices) < tensor.dim();
  if (skips_dimensions && !std::all_of(second, indices.end(), std::mem_fn(&TensorIndex::is_ellipsis))) {
    fail(IndexError, "an index can only have a single ellipsis ('...')");
  }
}

Value get(Args args) {
  const at::Tensor& tensor = args[0].as_tensor();
  Indices indices = indices_of(args[1]);
  check_ellipses(tensor, indices);
  return at::indexing::get_item(tensor, indices);
}

// The passes take this one for a view that reads no elements, so it must refuse whatever is not.
Value get_view(Args args) {
  auto is_plain_bound = [](const Value& bound) { return !bound.is_tensor(); };
  std::span<const Value> parts = args[1].is(Kind::Tuple) ? args[1].as_tuple().items : std::span(&args[1], 1);
  for (const Value& part : parts) {
    bool is_view = !part.is_tensor() && !part.is_sequence() && !part.is_bool();
    if (part.is(Kind::Slice)) {
      const Slice& slice = part.as_slice();
      is_view = is_plain_bound(slice.start) && is_plain_bound(slice.stop) && is_plain_bound(slice.step);
    }
    if (!is_view) fail(TypeError, "an index that was compiled for ints and slices of ints got ", repr(part));
  }
  return get(args);
}

at::Tensor assigned_tensor(const at::Tensor& target, const Value& given) {
  const Value& value = unwrap_enum(given);
  if (value.is_tensor()) return value.as_tensor();
  if (!value.is_number()) fail(TypeError, "can't assign a ", type_name(value), " to a tensor");
  // An older PyTorch lets it wrap around. The rule is in the Python binding, so there is no feature to test for.
  constexpr bool kRefusesNegative = TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 14;
  if (kRefusesNegative && target.scalar_type() == at::kUInt64 && value.is_int() && value.as_int() < 0) {
    fail(OverflowError, "can't convert negative int to unsigned");
  }
  at::AutoDispatchBelowADInplaceOrView untracked;
  if (c10::isQIntType(target.scalar_type())) {
    return at::indexing::scalarToTensor(to_scalar(value), at::device(at::kCPU).dtype(at::kFloat), at::kCPU);
  }
  // CUDA kernels take a number from the CPU without a copy.
  return at::indexing::scalarToTensor(to_scalar(value), target.options(),
                                      target.is_cuda() ? at::kCPU : target.device());
}

Value set(Args args) {
  const at::Tensor& target = args[0].as_tensor();
  if (target.is_sparse() || target.is_sparse_csr()) fail(TypeError, "Cannot assign to a sparse tensor");
  at::OptionalDeviceGuard on_device(at::device_of(target));
  at::Tensor value = assigned_tensor(target, args[2]);
  Indices indices = indices_of(args[1]);
  check_ellipses(target, indices);
  at::indexing::set_item(target, indices, value);
  return {};
}

constexpr uint32_t kIndexes = kReadsTensorMetadata | kReadsModes | kRaises;

constexpr Primitive kRows[] = {
    {"tensor::view_index", 2, 2, 1, kIndexes | kFresh | kAliasesInput, get_view},
    {"tensor::index", 2, 2, 1, kIndexes | kReadsAll | kFresh | kAliasesInput, get},
    {"tensor::set_index", 3, 3, 0, kIndexes | kReadsAll | kWritesTensorData | kWritesTensorMetadata, set},
};

}  // namespace

Rows tensor_indexing_rows() { return kRows; }

}  // namespace torchscribe::values
