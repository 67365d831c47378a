#include "passes/facts.h"

#include <ATen/core/Tensor.h>

#include <algorithm>

namespace torchscribe {
namespace {

constexpr size_t kMaxItems = 64;
constexpr int kMaxObservedDepth = 3;

bool is_plain(const at::Tensor& tensor) {
  using Key = c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers(
      {Key::Python, Key::Functionalize, Key::FuncTorchBatched, Key::FuncTorchGradWrapper, Key::Batched});
  c10::DispatchKeySet keys = tensor.key_set();
  return keys.has(Key::Dense) && !keys.has_any(kWrappers) && tensor.dim() <= kMaxKnownRank;
}

bool is_short_plain_tuple(const Value& value) {
  return value.is(Kind::Tuple) && !value.as_tuple().cls && value.as_tuple().items.size() <= kMaxItems;
}

Fact observe_at(const Value& value, Sizes sizes, int depth) {
  if (value.is_none() || value.is_bool()) return Fact::of_constant(value);
  Fact fact = Fact::of_kind(value.kind());
  if (value.is_tensor() && is_plain(value.as_tensor())) {
    const at::Tensor& tensor = value.as_tensor();
    fact.plain = true;
    fact.dtype = tensor.scalar_type();
    fact.device = tensor.device();
    fact.sizes = sizes == Sizes::Fixed ? tensor.sizes().vec() : std::vector<Size>(tensor.dim(), kUnknownSize);
  } else if (is_short_plain_tuple(value) && depth < kMaxObservedDepth) {
    fact.is_size = false;
    fact.items.emplace();
    for (const Value& item : value.as_tuple().items) fact.items->push_back(observe_at(item, sizes, depth + 1));
  }
  return fact;
}

bool same_device(const Value& a, const Value& b) {
  return a.kind() == b.kind() && (a.is_none() || a.bits() == b.bits());
}

}  // namespace

Fact Fact::of_constant(const Value& value) {
  Fact fact{.kinds = Type::of(value.kind()), .constant = value};
  if (!value.is(Kind::Tuple) || value.as_tuple().items.size() > kMaxItems) return fact;
  const Sequence& tuple = value.as_tuple();
  if (!tuple.cls || same_class(tuple.cls, size_class())) fact.is_size = tuple.cls != nullptr;
  fact.items.emplace();
  for (const Value& item : tuple.items) fact.items->push_back(of_constant(item));
  return fact;
}

Fact Fact::of_size(Size size) {
  return size >= 0 ? of_constant(size) : Fact{.kinds = Type::of(Kind::Int), .size = size};
}

Fact Fact::of_sequence(Kind kind, std::vector<Fact> items, bool is_size) {
  Fact fact{.kinds = Type::of(kind), .is_size = is_size};
  if (items.size() > kMaxItems) return fact;
  // Without a limit on nesting, `pair = (pair, pair)` would double the work at each step.
  for (Fact& item : items) {
    if (!item.items) continue;
    for (Fact& inner : *item.items) inner.items.reset();
  }
  if (kind == Kind::Tuple &&
      std::ranges::all_of(items, [](const Fact& item) { return item.constant && !item.items; })) {
    std::vector<Value> values;
    for (const Fact& item : items) values.push_back(*item.constant);
    fact.constant = Value::tuple(std::move(values), is_size ? size_class() : nullptr);
  }
  fact.items = std::move(items);
  return fact;
}

std::optional<int64_t> Fact::as_int() const {
  return constant && constant->is_int() ? std::optional(constant->as_int()) : std::nullopt;
}

std::optional<bool> Fact::as_bool() const {
  return constant && constant->is_bool() ? std::optional(constant->as_bool()) : std::nullopt;
}

Size Fact::as_size() const { return as_int() ? std::max(*as_int(), kUnknownSize) : size; }

bool Fact::operator==(const Fact& other) const {
  return kinds == other.kinds && constant.has_value() == other.constant.has_value() &&
         (!constant || same_constant(*constant, *other.constant)) && var == other.var && absent == other.absent &&
         size == other.size && plain == other.plain && dtype == other.dtype && same_device(device, other.device) &&
         sizes == other.sizes && items == other.items && item_kinds == other.item_kinds && is_size == other.is_size;
}

Fact join(const Fact& a, const Fact& b) {
  Fact both{.kinds = a.kinds | b.kinds, .absent = a.absent || b.absent};
  if (a.constant && b.constant && same_constant(*a.constant, *b.constant)) both.constant = a.constant;
  if (a.var == b.var) both.var = a.var;
  if (a.size == b.size) both.size = a.size;
  if (a.is_size == b.is_size) both.is_size = a.is_size;
  if (a.item_kinds && b.item_kinds) both.item_kinds = *a.item_kinds | *b.item_kinds;
  if (a.items && b.items && a.items->size() == b.items->size()) {
    both.items.emplace();
    for (size_t index = 0; index < a.items->size(); ++index) {
      both.items->push_back(join((*a.items)[index], (*b.items)[index]));
    }
  }
  if (a.is_none() != b.is_none() && both.kinds == Type::of(Kind::Tensor, Kind::None)) {
    Fact tensor = a.is_none() ? b : a;
    forget_names(tensor);
    tensor.kinds = both.kinds;
    tensor.absent = both.absent;
    return tensor;
  }
  if (!a.plain || !b.plain) return both;
  both.plain = true;
  if (a.dtype == b.dtype) both.dtype = a.dtype;
  if (same_device(a.device, b.device)) both.device = a.device;
  if (a.sizes && a.rank() == b.rank()) {
    both.sizes = a.sizes;
    for (int64_t dim = 0; dim < a.rank(); ++dim) {
      if ((*a.sizes)[dim] != (*b.sizes)[dim]) (*both.sizes)[dim] = kUnknownSize;
    }
  }
  return both;
}

void forget_names(Fact& fact) {
  fact.var = kNoVar;
  fact.size = kUnknownSize;
  if (fact.sizes) std::ranges::replace_if(*fact.sizes, is_symbol, kUnknownSize);
  if (fact.items) std::ranges::for_each(*fact.items, forget_names);
}

Fact observe(const Value& value, Sizes sizes) { return observe_at(value, sizes, 0); }

bool observed_in(const Fact& fact, const Value& value) {
  if (!fact.kinds.is(value.kind())) return false;
  if (value.is_bool()) return fact.constant->as_bool() == value.as_bool();
  if (fact.items)
    return is_short_plain_tuple(value) && std::ranges::equal(*fact.items, value.as_tuple().items, observed_in);
  if (!value.is_tensor()) return true;
  const at::Tensor& tensor = value.as_tensor();
  if (fact.plain != is_plain(tensor)) return false;
  return !fact.plain || (tensor.scalar_type() == fact.dtype && tensor.device() == fact.device.as_device() &&
                         std::ranges::equal(*fact.sizes, tensor.sizes(), [](Size known, int64_t size) {
                           return known == size || known == kUnknownSize;
                         }));
}

}  // namespace torchscribe
