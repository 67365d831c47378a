#include "runtime/fast_paths.h"

#include <ATen/TensorUtils.h>
#include <c10/core/AutogradState.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "kernels/operator_call.h"
#include "values/fast_tensors.h"
#include "values/stand_in.h"

namespace torchscribe {
namespace {

namespace autograd = torch::autograd;

// Beyond this, ATen's threads make up for its overhead.
constexpr int64_t kMaxCopiedElements = 32768;
// Beyond this, its vector code does.
constexpr int64_t kMaxAssignedElements = 2048;

// Beyond the guard, these paths need autograd's usual record of views and versions, which they keep themselves.
bool modes_are_plain() {
  return stand_in::modes_are_plain() && !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::ADInplaceOrView) &&
         !c10::AutogradState::get_tls_state().get_view_replay_enabled();
}

const at::Tensor* plain_tensor(const Value& value) {
  const at::Tensor* tensor = stand_in::plain_tensor(value);
  if (!tensor || !tensor->is_cpu()) return nullptr;
  const auto* meta = static_cast<const autograd::AutogradMeta*>(tensor->unsafeGetTensorImpl()->autograd_meta());
  if (!meta) return tensor;
  const bool is_odd_view =
      meta->is_view_ && !static_cast<const autograd::DifferentiableViewMeta*>(meta)->shared_view_info();
  return is_odd_view || meta->requires_grad() ? nullptr : tensor;
}

std::optional<int64_t> wrapped(const Value& position, int64_t count) {
  if (!position.is_int() || position.as_int() < -count || position.as_int() >= count) return std::nullopt;
  return position.as_int() < 0 ? position.as_int() + count : position.as_int();
}

// A view in the making.
struct View {
  explicit View(const at::Tensor& tensor)
      : base(tensor), sizes(tensor.sizes()), strides(tensor.strides()), offset(tensor.storage_offset()) {}

  int64_t rank() const { return std::ssize(sizes); }

  bool select(int64_t dim, const Value& position) {
    std::optional<int64_t> at = wrapped(position, sizes[dim]);
    if (!at) return false;
    offset += *at * strides[dim];
    sizes.erase(sizes.begin() + dim);
    strides.erase(strides.begin() + dim);
    return true;
  }

  bool slice(int64_t dim, const Value& start, const Value& stop, const Value& step) {
    int64_t size = sizes[dim];
    auto is_bound = [](const Value& bound) { return bound.is_none() || bound.is_int(); };
    auto clamped = [&](const Value& bound, int64_t fallback) {
      if (bound.is_none()) return fallback;
      return std::clamp<int64_t>(bound.as_int() < 0 ? bound.as_int() + size : bound.as_int(), 0, size);
    };
    if (!is_bound(start) || !is_bound(stop) || !is_bound(step)) return false;
    int64_t every = step.is_none() ? 1 : step.as_int(), first = clamped(start, 0);
    if (every < 1 || every > size) return false;
    offset += first * strides[dim];
    sizes[dim] = (std::max(clamped(stop, size), first) - first + every - 1) / every;
    strides[dim] *= every;
    return true;
  }

  void unsqueeze(int64_t dim) {
    strides.insert(strides.begin() + dim, dim < rank() ? sizes[dim] * strides[dim] : 1);
    sizes.insert(sizes.begin() + dim, 1);
  }

  // Autograd knows it for a view, as it would eager's: a later write to it may have to be recorded on its base.
  at::Tensor make(autograd::CreationMeta origin = autograd::CreationMeta::DEFAULT) const {
    at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(c10::TensorImpl::VIEW, c10::Storage(base.storage()),
                                                               base.key_set(), base.dtype());
    view.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
    if (base.is_inference()) return view;
    if (!c10::GradMode::is_enabled()) origin = autograd::CreationMeta::NO_GRAD_MODE;
    if (c10::InferenceMode::is_enabled()) origin = autograd::CreationMeta::INFERENCE_MODE;
    const autograd::DifferentiableViewMeta* outer = autograd::impl::get_view_autograd_meta(base);
    if (outer) origin = autograd::propagate_creation_meta(outer->get_creation_meta(), origin);
    autograd::ViewInfo info =
        outer ? outer->get_backward_view().chain(base, view) : autograd::ViewInfo(base, nullptr, nullptr);
    return autograd::make_variable_differentiable_view(view, std::move(info), std::nullopt, /*shared_view_info=*/true,
                                                       origin);
  }

  const at::Tensor& base;
  at::DimVector sizes, strides;
  int64_t offset;
};

// Views

template <bool (*rearrange)(View&, Args)>
bool view_operator(Args args, Value& result) {
  const at::Tensor* self = plain_tensor(args[0]);
  if (!self || !modes_are_plain()) return false;
  View view(*self);
  if (!rearrange(view, args)) return false;
  result = view.make();
  return true;
}

bool reshape(View& view, Args args) {
  at::DimVector sizes = kernels::integers_of(args[1]).value_or(at::DimVector{0});  // which is left to ATen
  int64_t count = 1, *inferred = nullptr;
  for (int64_t& size : sizes) {
    if (size == -1 && !inferred) {
      inferred = &size;
    } else if (size < 1 || __builtin_mul_overflow(count, size, &count)) {
      return false;
    }
  }
  if (inferred) count *= * inferred = view.base.numel() / count;
  if (count != view.base.numel()) return false;
  std::optional<at::DimVector> strides = at::detail::computeStride(view.sizes, view.strides, sizes);
  if (!strides) return false;
  view.sizes = sizes;
  view.strides = *strides;
  return true;
}

bool transpose(View& view, Args args) {
  std::optional<int64_t> first = wrapped(args[1], view.rank()), second = wrapped(args[2], view.rank());
  if (!first || !second) return false;
  std::swap(view.sizes[*first], view.sizes[*second]);
  std::swap(view.strides[*first], view.strides[*second]);
  return true;
}

bool transpose_matrix(View& view, Args) {
  std::ranges::reverse(view.sizes);
  std::ranges::reverse(view.strides);
  return view.rank() == 2;
}

bool permute(View& view, Args args) {
  if (!args[1].is_sequence() || std::ssize(args[1].as_sequence().items) != view.rank() || view.rank() > 64)
    return false;
  uint64_t taken = 0;
  for (int64_t to = 0; to < view.rank(); ++to) {
    std::optional<int64_t> from = wrapped(args[1].as_sequence().items[to], view.rank());
    if (!from || (taken >> *from & 1)) return false;
    taken |= uint64_t{1} << *from;
    view.sizes[to] = view.base.sizes()[*from];
    view.strides[to] = view.base.strides()[*from];
  }
  return true;
}

bool unsqueeze(View& view, Args args) {
  std::optional<int64_t> dim = wrapped(args[1], view.rank() + 1);
  if (dim) view.unsqueeze(*dim);
  return dim.has_value();
}

bool squeeze(View& view, Args args) {
  std::optional<int64_t> dim = wrapped(args[1], view.rank());
  return dim && view.sizes[*dim] == 1 && view.select(*dim, int64_t{0});
}

bool select_dim(View& view, Args args) {
  std::optional<int64_t> dim = wrapped(args[1], view.rank());
  return dim && view.select(*dim, args[2]);
}

bool chunk(Args args, Value& result) {
  const at::Tensor* self = plain_tensor(args[0]);
  std::optional<int64_t> dim = self ? wrapped(args[2], self->dim()) : std::nullopt;
  if (!dim || !args[1].is_int() || args[1].as_int() < 1 || !modes_are_plain()) return false;
  int64_t size = self->size(*dim), length = (size - 1) / args[1].as_int() + 1;
  std::vector<Value> pieces;
  for (int64_t start = 0; start < size; start += length) {
    View view(*self);
    view.slice(*dim, start, start + length, {});
    pieces.emplace_back(view.make(autograd::CreationMeta::MULTI_OUTPUT_NODE));
  }
  result = Value::tuple(std::move(pieces));
  return true;
}

bool contiguous(Args args, Value& result) {
  const at::Tensor* self = plain_tensor(args[0]);
  if (!self || !args[1].is(Kind::MemoryFormat) || args[1].as_memory_format() != c10::MemoryFormat::Contiguous)
    return false;
  if (!self->is_contiguous() || !modes_are_plain()) return false;
  result = args[0];
  return true;
}

// Indexing

using Positions = c10::SmallVector<int64_t, 512>;

bool read_positions(const at::Tensor& index, int64_t size, Positions& positions) {
  int64_t count = index.numel(), stride = index.strides()[0];
  if (count > kMaxCopiedElements) return false;
  positions.resize_for_overwrite(count);
  if (index.scalar_type() == at::kBool) {
    auto* mask = static_cast<const uint8_t*>(index.const_data_ptr());
    int64_t kept = 0;
    for (int64_t at = 0; at < count; ++at) {
      positions[kept] = at;
      kept += mask[at * stride] != 0;
    }
    positions.resize(kept);
    return count == size;
  }
  if (index.scalar_type() != at::kLong) return false;
  const int64_t* given = index.const_data_ptr<int64_t>();
  for (int64_t at = 0; at < count; ++at) {
    int64_t position = given[at * stride];
    if (position < -size || position >= size) return false;
    positions[at] = position < 0 ? position + size : position;
  }
  return true;
}

template <size_t kBytes>
void copy_rows(const View& view, const Positions& rows, int64_t columns, void* destination) {
  auto* from = static_cast<const char*>(view.base.storage().data()) + view.offset * kBytes;
  auto* to = static_cast<char*>(destination);
  int64_t down = view.strides.front() * kBytes, across = view.strides.back() * kBytes;
  for (int64_t column = 0; column < columns; ++column, from += across) {
    char* cell = to + column * kBytes;
    for (int64_t row : rows) std::memcpy(std::exchange(cell, cell + columns * kBytes), from + row * down, kBytes);
  }
}

// view[index], for a vector or a matrix. The strides of eager's result are plain unless a matrix has a short side.
bool gather_rows(const View& view, const at::Tensor& index, Value& result) {
  Positions rows;
  size_t bytes = view.base.itemsize();
  if (view.rank() > 2 || (bytes != 4 && bytes != 8) || !read_positions(index, view.sizes[0], rows)) return false;
  at::DimVector sizes = view.sizes;
  sizes[0] = std::ssize(rows);
  int64_t columns = view.rank() == 2 ? sizes[1] : 1;
  if (columns > kMaxCopiedElements || sizes[0] * columns > kMaxCopiedElements) return false;
  if (view.rank() == 2 && (sizes[0] < 2 || columns < 2)) return false;
  at::Tensor gathered = empty_cpu(sizes, view.base.scalar_type());
  (bytes == 4 ? copy_rows<4> : copy_rows<8>)(view, rows, columns, gathered.mutable_data_ptr());
  result = std::move(gathered);
  return true;
}

// Narrows the view by an index. Tensors may be in it if there is a place for `rows`, which picks along dimension 0.
bool apply_index(View& view, const Value& index, const at::Tensor** rows) {
  std::span<const Value> parts = index.is(Kind::Tuple) ? index.as_tuple().items : std::span(&index, 1);
  int64_t skipped = view.rank(), ellipses = 0;
  for (const Value& part : parts) {
    ellipses += part.is(Kind::Ellipsis);
    skipped -= !part.is_none() && !part.is(Kind::Ellipsis);
  }
  if (view.rank() == 0 || skipped < 0 || ellipses > 1) return false;

  int64_t dim = 0;
  for (const Value& part : parts) {
    if (part.is_none()) {
      view.unsqueeze(dim++);
    } else if (part.is(Kind::Ellipsis)) {
      dim += skipped;
    } else if (part.is(Kind::Slice)) {
      if (!view.slice(dim++, part.as_slice().start, part.as_slice().stop, part.as_slice().step)) return false;
    } else if (const at::Tensor* tensor = rows ? plain_tensor(part) : nullptr; !tensor) {
      if (!view.select(dim, part)) return false;
    } else if (tensor->dim() == 0 && tensor->scalar_type() == at::kLong) {
      if (!view.select(dim, *tensor->const_data_ptr<int64_t>())) return false;
    } else if (tensor->dim() == 1 && dim++ == 0) {
      *rows = tensor;
    } else {
      return false;
    }
  }
  return true;
}

template <bool kTakesTensors>
bool index_tensor(Args args, Value& result) {
  const at::Tensor *self = plain_tensor(args[0]), *rows = nullptr;
  if (!self || !modes_are_plain()) return false;
  View view(*self);
  if (!apply_index(view, args[1], kTakesTensors ? &rows : nullptr)) return false;
  if (rows) return gather_rows(view, *rows, result);
  result = view.make();
  return true;
}

// Copies to a view of at most two dimensions. Strides of 0 in `from` repeat an element.
template <typename Element>
void copy_into(const View& view, const void* from, c10::IntArrayRef strides) {
  auto* to = static_cast<Element*>(view.base.storage().mutable_data()) + view.offset;
  const auto last = [](c10::IntArrayRef list, size_t back) { return back <= list.size() ? list.end()[-back] : 1; };
  const int64_t across = last(view.strides, 1), from_across = last(strides, 1), columns = last(view.sizes, 1);
  for (int64_t row = 0; row < last(view.sizes, 2); ++row) {
    const Element* line = static_cast<const Element*>(from) + row * last(strides, 2);
    for (int64_t column = 0; column < columns; ++column) to[column * across] = line[column * from_across];
    to += last(view.strides, 2);
  }
}

// The number as an element, unless it has to be rounded to an integer or may be out of range.
bool read_element(const Value& number, c10::ScalarType dtype, void* element) {
  const auto put = [&](auto converted) { return std::memcpy(element, &converted, sizeof converted) != nullptr; };
  if (number.is_int() && dtype == at::kLong) return put(number.as_int());
  if (!number.is_real() || !(std::abs(number.as_float()) <= (number.is_float() ? 0x1p127 : 0x1p24))) return false;
  return dtype == at::kDouble ? put(number.as_float()) : dtype == at::kFloat && put(float(number.as_float()));
}

bool assign(Args args, Value&) {
  const at::Tensor *self = plain_tensor(args[0]), *given = plain_tensor(args[2]), *rows = nullptr;
  if (!self || !modes_are_plain() || (self->is_inference() && !c10::InferenceMode::is_enabled())) return false;
  View view(*self);
  if (!apply_index(view, args[1], &rows) || rows || view.rank() > 2) return false;
  const int64_t count = c10::multiply_integers(view.sizes);
  // Eager refuses to write memory twice, or what it still has to read.
  if (count == 0 || count > kMaxAssignedElements || std::ranges::count(view.strides, 0) > 0) return false;
  static constexpr int64_t kRepeated[] = {0, 0};
  alignas(8) char element[8];
  if (given ? given->dtype() != self->dtype() || (given->dim() > 0 && given->sizes() != view.sizes) ||
                  (count > 1 && given->storage().data() == self->storage().data())
            : !read_element(args[2], self->scalar_type(), element)) {
    return false;
  }
  const size_t bytes = self->itemsize();
  const auto copy = bytes == 4 ? copy_into<uint32_t> : bytes == 8 ? copy_into<uint64_t> : nullptr;
  if (!copy) return false;
  copy(view, given ? given->const_data_ptr() : element, given && given->dim() ? given->strides() : kRepeated);
  self->unsafeGetTensorImpl()->bump_version();
  return true;
}

// Copies and reads

// Results of more dimensions may take another memory format.
bool stack(Args args, Value& result) {
  if (!args[0].is_sequence() || !args[1].is_int() || args[1].as_int() != 0 || !modes_are_plain()) return false;
  const std::vector<Value>& items = args[0].as_sequence().items;
  const at::Tensor* first = items.empty() ? nullptr : plain_tensor(items[0]);
  if (!first || first->dim() > 2 || first->numel() > kMaxCopiedElements / 8) return false;
  for (const Value& item : items) {
    const at::Tensor* part = plain_tensor(item);
    if (!part || part->sizes() != first->sizes() || part->dtype() != first->dtype() || !part->is_contiguous())
      return false;
  }
  at::DimVector sizes(first->sizes());
  sizes.insert(sizes.begin(), std::ssize(items));
  at::Tensor stacked = empty_cpu(sizes, first->scalar_type());
  auto* to = static_cast<char*>(stacked.mutable_data_ptr());
  size_t bytes = first->nbytes();
  for (const Value& item : items) std::memcpy(std::exchange(to, to + bytes), item.as_tensor().const_data_ptr(), bytes);
  result = std::move(stacked);
  return true;
}

bool concatenate(Args args, Value& result) {
  if (!args[0].is_sequence() || !modes_are_plain()) return false;
  const std::vector<Value>& items = args[0].as_sequence().items;
  const at::Tensor* first = items.empty() ? nullptr : plain_tensor(items[0]);
  const std::optional<int64_t> dim = first && first->dim() <= 3 ? wrapped(args[1], first->dim()) : std::nullopt;
  if (!dim) return false;
  at::DimVector sizes(first->sizes());
  int64_t length = 0, count = 0;
  for (const Value& item : items) {
    const at::Tensor* part = plain_tensor(item);
    if (!part || part->dim() != first->dim() || part->dtype() != first->dtype() || !part->is_contiguous()) return false;
    length += sizes[*dim] = part->sizes()[*dim];
    if (part->sizes() != sizes || (count += part->numel()) > kMaxCopiedElements) return false;
  }
  sizes[*dim] = length;
  at::Tensor joined = empty_cpu(sizes, first->scalar_type());
  auto* to = static_cast<char*>(joined.mutable_data_ptr());
  const int64_t rows = c10::multiply_integers(first->sizes().slice(0, *dim));
  for (int64_t row = 0; row < rows; ++row) {
    for (const Value& item : items) {
      const size_t bytes = item.as_tensor().nbytes() / rows;
      const auto* from = static_cast<const char*>(item.as_tensor().const_data_ptr());
      std::memcpy(std::exchange(to, to + bytes), from + row * bytes, bytes);
    }
  }
  result = std::move(joined);
  return true;
}

bool item(Args args, Value& result) {
  const at::Tensor* self = plain_tensor(args[0]);
  if (!self || self->numel() != 1 || !modes_are_plain()) return false;
  switch (self->scalar_type()) {
    case at::kBool: result = *static_cast<const uint8_t*>(self->const_data_ptr()) != 0; return true;
    case at::kLong: result = *self->const_data_ptr<int64_t>(); return true;
    case at::kFloat: result = double{*self->const_data_ptr<float>()}; return true;
    case at::kDouble: result = *self->const_data_ptr<double>(); return true;
    default: return false;
  }
}

bool to_bool(Args args, Value& result) {
  if (!item(args, result)) return false;
  result = result.as_float() != 0;
  return true;
}

}  // namespace

FastPath find_fast_path(const Operator& op) {
  static const std::unordered_map<std::string_view, FastPath> paths = {
      {"aten::view", view_operator<reshape>},
      {"aten::reshape", view_operator<reshape>},
      {"aten::transpose.int", view_operator<transpose>},
      {"aten::t", view_operator<transpose_matrix>},
      {"aten::permute", view_operator<permute>},
      {"aten::unsqueeze", view_operator<unsqueeze>},
      {"aten::squeeze.dim", view_operator<squeeze>},
      {"aten::select.int", view_operator<select_dim>},
      {"aten::chunk", chunk},
      {"aten::contiguous", contiguous},
      {"aten::stack", stack},
      {"aten::cat", concatenate},
      {"tensor::view_index", index_tensor<false>},
      {"tensor::index", index_tensor<true>},
      {"tensor::set_index", assign},
      {"tensor::item", item},
      {"py::bool", to_bool},
  };
  auto found = paths.find(op.name);
  return found == paths.end() ? nullptr : found->second;
}

}  // namespace torchscribe
