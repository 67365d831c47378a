// Tuples and lists, and the subscripts that all containers share.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe::values {
namespace {

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

// The positions that a slice picks from a sequence.
struct Positions {
  int64_t start;
  int64_t step;
  int64_t count;

  int64_t operator[](int64_t i) const { return start + i * step; }
};

uint64_t count_steps(int64_t start, int64_t stop, int64_t step) {
  if (step < 0) std::swap(start, stop);
  if (start >= stop) return 0;
  return (static_cast<uint64_t>(stop) - static_cast<uint64_t>(start) - 1) / magnitude(step) + 1;
}

Positions resolve(const Slice& slice, int64_t length) {
  int64_t step = slice_step(slice);
  int64_t lowest = step < 0 ? -1 : 0;
  auto place = [&](int64_t bound) { return std::clamp(bound < 0 ? bound + length : bound, lowest, length + lowest); };
  int64_t start = place(slice_bound(slice.start, step < 0 ? kLargest : 0));
  int64_t stop = place(slice_bound(slice.stop, step < 0 ? kSmallest : kLargest));
  return {start, step, static_cast<int64_t>(count_steps(start, stop, step))};
}

template <class Items>
Items pick(const Items& items, const Slice& slice) {
  Positions positions = resolve(slice, std::ssize(items));
  Items picked;
  picked.reserve(positions.count);
  for (int64_t i = 0; i < positions.count; ++i) picked.push_back(items[positions[i]]);
  return picked;
}

int64_t position(const Value& container, const Value& key, int64_t length, std::string_view use) {
  if (!key.is_integral() && !key.is_tensor() && !unwrap_enum(key).is_integral()) {
    fail(TypeError, kind_name(container.kind()), " indices must be integers or slices, not ", type_name(key));
  }
  int64_t index = key.is_int() ? key.as_int() : to_index(key);
  if (index < -length || index >= length) fail(IndexError, use, " index out of range");
  return index < 0 ? index + length : index;
}

// A position as insert() and index() read it: any number will do.
int64_t clamp_position(int64_t index, int64_t length) {
  return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
}

bool is_size(const Value& value) { return value.is(Kind::Tuple) && same_class(value.as_tuple().cls, size_class()); }

// What slicing, joining or repeating `model` gives.
Value sequence_like(const Value& model, std::vector<Value> items) {
  if (is_size(model)) return make_size(std::move(items));
  return model.is(Kind::List) ? Value::list(std::move(items)) : Value::tuple(std::move(items));
}

std::vector<Value>& items_to_write(const Value& list) {
  Sequence& sequence = list.as_list();
  ++sequence.version;
  return sequence.items;
}

Value string_item(const Value& string, const Value& key) {
  const Str& text = string.as_text();
  const auto between = [&](int64_t first, int64_t end) {
    const size_t offset = text.offset_of(first);
    return text.utf8.substr(offset, text.offset_of(end) - offset);
  };
  if (!key.is(Kind::Slice)) {
    const int64_t index = position(string, key, text.length, "string");
    return between(index, index + 1);
  }
  if (text.is_ascii()) return pick(text.utf8, key.as_slice());
  const Positions span = resolve(key.as_slice(), text.length);
  if (span.step == 1) return between(span.start, span.start + span.count);
  return unicode::encode(pick(unicode::decode(text.utf8), key.as_slice()));
}

Value get_item(Args args) {
  const Value& container = args[0];
  const Value& key = args[1];
  if (container.is_sequence()) {
    const std::vector<Value>& items = container.as_sequence().items;
    if (key.is(Kind::Slice)) return sequence_like(container, pick(items, key.as_slice()));
    return items[position(container, key, std::ssize(items), container.is(Kind::List) ? "list" : "tuple")];
  }
  if (container.is(Kind::Dict)) {
    const Value* found = container.as_dict().find(key);
    return found ? *found : missing_item(container, key);
  }
  if (unwrap_enum(container).is_str()) return string_item(unwrap_enum(container), key);
  fail(TypeError, "'", type_name(container), "' object is not subscriptable");
}

void assign_slice(std::vector<Value>& items, const Slice& slice, const Value& source) {
  Positions positions = resolve(slice, std::ssize(items));
  std::vector<Value> replacement = items_of(source);
  if (positions.step == 1) {
    auto first = items.begin() + positions.start;
    items.insert(items.erase(first, first + positions.count), replacement.begin(), replacement.end());
    return;
  }
  if (std::ssize(replacement) != positions.count) {
    fail(ValueError, "attempt to assign sequence of size ", replacement.size(), " to extended slice of size ",
         positions.count);
  }
  for (int64_t i = 0; i < positions.count; ++i) items[positions[i]] = std::move(replacement[i]);
}

Value set_item(Args args) {
  const Value& container = args[0];
  if (container.is(Kind::Dict)) {
    container.as_dict().set(args[1], args[2]);
    return {};
  }
  if (!container.is(Kind::List))
    fail(TypeError, "'", type_name(container), "' object does not support item assignment");
  std::vector<Value>& items = items_to_write(container);
  if (args[1].is(Kind::Slice)) {
    assign_slice(items, args[1].as_slice(), args[2]);
  } else {
    items[position(container, args[1], std::ssize(items), "list assignment")] = args[2];
  }
  return {};
}

void delete_slice(std::vector<Value>& items, const Slice& slice) {
  Positions positions = resolve(slice, std::ssize(items));
  std::vector<bool> deleted(items.size());
  for (int64_t i = 0; i < positions.count; ++i) deleted[positions[i]] = true;
  size_t kept = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!deleted[i]) items[kept++] = std::move(items[i]);
  }
  items.resize(kept);
}

Value delete_item(Args args) {
  const Value& container = args[0];
  if (container.is(Kind::Dict)) {
    if (!container.as_dict().erase(args[1]) && !has_base(container, "collections.Counter")) fail_missing_key(args[1]);
    return {};
  }
  if (!container.is(Kind::List)) fail(TypeError, "'", type_name(container), "' object doesn't support item deletion");
  std::vector<Value>& items = items_to_write(container);
  if (args[1].is(Kind::Slice)) {
    delete_slice(items, args[1].as_slice());
  } else {
    items.erase(items.begin() + position(container, args[1], std::ssize(items), "list assignment"));
  }
  return {};
}

Value length(Args args) {
  const Value& value = args[0];
  if (value.is_sequence()) return std::ssize(value.as_sequence().items);
  if (value.is_table()) return static_cast<int64_t>(value.as_table().size());
  if (value.is_tensor()) {
    if (value.as_tensor().dim() == 0) fail(TypeError, "len() of a 0-d tensor");
    return value.as_tensor().size(0);
  }
  if (unwrap_enum(value).is_str()) return unwrap_enum(value).as_text().length;
  fail(TypeError, "object of type '", type_name(value), "' has no len()");
}

auto is_same_as(const Value& wanted) {
  return [&wanted](const Value& item) { return same_item(item, wanted); };
}

Value contains(Args args) {
  const Value& container = unwrap_enum(args[0]);
  if (container.is_sequence()) return std::ranges::any_of(container.as_sequence().items, is_same_as(args[1]));
  if (container.is(Kind::Dict)) return container.as_dict().find(args[1]) != nullptr;
  if (container.is(Kind::Set)) return !args[1].is(Kind::Set) && container.as_set().find(args[1]) != nullptr;
  if (!container.is_str()) fail(TypeError, "argument of type '", type_name(container), "' is not iterable");
  const Value& part = unwrap_enum(args[1]);
  if (!part.is_str()) fail(TypeError, "'in <string>' requires string as left operand, not ", type_name(part));
  return container.as_str().find(part.as_str()) != std::string::npos;
}

Value range_length(Args args) {
  int64_t start = to_index(args[0]);
  int64_t stop = to_index(args[1]);
  int64_t step = to_index(args[2]);
  if (step == 0) fail(ValueError, "range() arg 3 must not be zero");
  uint64_t count = count_steps(start, stop, step);
  if (count > kLargest) fail_int_overflow();
  return static_cast<int64_t>(count);
}

Value unpack(Args args) {
  Value tuple = args[0].is(Kind::Tuple) ? args[0] : Value::tuple(items_of(args[0]));
  size_t found = tuple.as_tuple().items.size();
  if (found > args.outputs()) fail(ValueError, "too many values to unpack (expected ", args.outputs(), ")");
  if (found < args.outputs()) {
    fail(ValueError, "not enough values to unpack (expected ", args.outputs(), ", got ", found, ")");
  }
  return tuple;
}

Value to_tuple(Args args) {
  return args[0].is(Kind::Tuple) && !args[0].as_tuple().cls ? args[0] : Value::tuple(items_of(args[0]));
}

Value list_append(Args args) {
  items_to_write(args[0]).push_back(args[1]);
  return {};
}

Value list_extend(Args args) {
  std::vector<Value> more = items_of(args[1]);
  std::ranges::move(more, std::back_inserter(items_to_write(args[0])));
  return {};
}

Value list_insert(Args args) {
  std::vector<Value>& items = items_to_write(args[0]);
  items.insert(items.begin() + clamp_position(to_index(args[1]), std::ssize(items)), args[2]);
  return {};
}

Value list_remove(Args args) {
  std::vector<Value>& items = items_to_write(args[0]);
  auto found = std::ranges::find_if(items, is_same_as(args[1]));
  if (found == items.end()) fail(ValueError, "list.remove(x): x not in list");
  items.erase(found);
  return {};
}

Value list_pop(Args args) {
  std::vector<Value>& items = items_to_write(args[0]);
  int64_t index = args.size() > 1 ? to_index(args[1]) : -1;
  if (items.empty()) fail(IndexError, "pop from empty list");
  auto place = items.begin() + position(args[0], index, std::ssize(items), "pop");
  Value item = std::move(*place);
  items.erase(place);
  return item;
}

Value list_clear(Args args) {
  items_to_write(args[0]).clear();
  return {};
}

Value list_reverse(Args args) {
  std::ranges::reverse(items_to_write(args[0]));
  return {};
}

Value sequence_index(Args args) {
  const std::vector<Value>& items = args[0].as_sequence().items;
  int64_t start = clamp_position(args.size() > 2 ? to_index(args[2]) : 0, std::ssize(items));
  int64_t stop = clamp_position(args.size() > 3 ? to_index(args[3]) : kLargest, std::ssize(items));
  for (int64_t i = start; i < stop; ++i) {
    if (same_item(items[i], args[1])) return i;
  }
  if (args[0].is(Kind::Tuple)) fail(ValueError, "tuple.index(x): x not in tuple");
  fail(ValueError, repr(args[1]), " is not in list");
}

Value sequence_count(Args args) {
  return static_cast<int64_t>(std::ranges::count_if(args[0].as_sequence().items, is_same_as(args[1])));
}

// Keys that have no total order (a NaN among them) make the result depend on the method. For short lists this
// one is CPython's: extend the first run by binary insertion.
template <class Less>
void sort_stably(std::vector<size_t>& order, Less less) {
  constexpr size_t kShortList = 64;
  if (order.size() < 2) return;
  if (order.size() >= kShortList) return std::stable_sort(order.begin(), order.end(), less);
  bool descending = less(order[1], order[0]);
  auto next = order.begin() + 2;
  while (next != order.end() && less(next[0], next[-1]) == descending) ++next;
  if (descending) std::reverse(order.begin(), next);
  for (; next != order.end(); ++next) std::rotate(std::upper_bound(order.begin(), next, *next, less), next, next + 1);
}

Value list_sort(Args args) {
  std::vector<Value>& items = items_to_write(args[0]);
  const std::vector<Value>& keys = args[1].is_none() ? items : args[1].as_sequence().items;
  if (keys.size() != items.size()) fail(ValueError, "list modified during sort");
  bool reverse = truth(args[2]);
  std::vector<size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  // Reversing before and after keeps equal items in their order.
  if (reverse) std::ranges::reverse(order);
  sort_stably(order, [&](size_t a, size_t b) { return holds(Relation::Less, keys[a], keys[b]); });
  if (reverse) std::ranges::reverse(order);
  std::vector<Value> sorted;
  sorted.reserve(items.size());
  for (size_t index : order) sorted.push_back(std::move(items[index]));
  items = std::move(sorted);
  return {};
}

// A tensor may serve as a position, and searching compares tensors by value.
constexpr uint32_t kLooksUp = kReadsAll | kRaises;
constexpr uint32_t kEdits = kLooksUp | kWritesContainers;
constexpr uint32_t kCopies = kReadsContainers | kAliasesInput | kRaises;

constexpr Primitive kRows[] = {
    {"py::getitem", 2, 2, 1, kLooksUp | kFresh | kAliasesInput, get_item},
    {"py::setitem", 3, 3, 0, kEdits | kCapturesInput, set_item},
    {"py::delitem", 2, 2, 0, kEdits, delete_item},
    {"py::len", 1, 1, 1, kReadsContainers | kReadsTensorMetadata | kRaises, length},
    {"py::contains", 2, 2, 1, kLooksUp, contains},
    {"py::slice", 3, 3, 1, kAliasesInput, [](Args args) { return Value::slice(args[0], args[1], args[2]); }},
    {"py::range_length", 3, 3, 1, kReadsTensors | kRaises, range_length},
    {"py::make_tuple", 0, kVariadic, 1, kAliasesInput, [](Args args) { return Value::tuple(arguments_from(args, 0)); }},
    {"py::make_list", 0, kVariadic, 1, kFresh | kAliasesInput,
     [](Args args) { return Value::list(arguments_from(args, 0)); }},
    {"py::tuple", 1, 1, 1, kCopies, to_tuple},
    {"py::list", 1, 1, 1, kCopies | kFresh, [](Args args) { return Value::list(items_of(args[0])); }},
    {"py::unpack", 1, 1, kVariadic, kCopies, unpack},
    {"list::append", 2, 2, 0, kUpdatesContainer | kCapturesInput, list_append},
    {"list::extend", 2, 2, 0, kUpdatesContainer | kCapturesInput | kRaises, list_extend},
    {"list::insert", 3, 3, 0, kEdits | kCapturesInput, list_insert},
    {"list::remove", 2, 2, 0, kEdits, list_remove},
    {"list::pop", 1, 2, 1, kEdits | kAliasesInput, list_pop},
    {"list::clear", 1, 1, 0, kWritesContainers, list_clear},
    {"list::reverse", 1, 1, 0, kUpdatesContainer, list_reverse},
    {"list::sort", 3, 3, 0, kEdits, list_sort},
    {"list::index", 2, 4, 1, kLooksUp, sequence_index},
    {"list::count", 2, 2, 1, kLooksUp, sequence_count},
};

template <class Items>
Items repeated(const Items& items, int64_t count) {
  Items result;
  if (items.empty() || count <= 0) return result;
  if (static_cast<uint64_t>(count) > result.max_size() / items.size()) throw std::bad_alloc();
  result.reserve(items.size() * count);
  for (int64_t i = 0; i < count; ++i) result.insert(result.end(), items.begin(), items.end());
  return result;
}

}  // namespace

std::vector<Value> items_of(const Value& iterable) {
  if (iterable.is_sequence()) return iterable.as_sequence().items;
  std::vector<Value> items;
  if (iterable.is_table()) {
    for (const Table::Entry& entry : iterable.as_table()) items.push_back(entry.key);
  } else if (unwrap_enum(iterable).is_str()) {
    for (char32_t code : unicode::decode(unwrap_enum(iterable).as_str())) items.push_back(unicode::encode({&code, 1}));
  } else {
    fail(TypeError, "'", type_name(iterable), "' object is not iterable");
  }
  return items;
}

Value concatenate(const Value& a, const Value& b) {
  if (a.is_str()) return a.as_str() + b.as_str();
  const std::vector<Value>& left = a.as_sequence().items;
  const std::vector<Value>& right = b.as_sequence().items;
  std::vector<Value> items;
  items.reserve(left.size() + right.size());
  items.insert(items.end(), left.begin(), left.end());
  items.insert(items.end(), right.begin(), right.end());
  return sequence_like(is_size(b) ? b : a, std::move(items));
}

Value repeat(const Value& sequence, int64_t count) {
  if (sequence.is_str()) return repeated(sequence.as_str(), count);
  return sequence_like(sequence, repeated(sequence.as_sequence().items, count));
}

Value tuple_of(std::span<const int64_t> numbers, ClassRef cls) {
  return Value::tuple(std::vector<Value>(numbers.begin(), numbers.end()), std::move(cls));
}

Value make_size(std::vector<Value> items) {
  for (size_t i = 0; i < items.size(); ++i) {
    Value& item = items[i];
    if (item.is_int()) continue;
    if (!unwrap_enum(item).is_integral() && !item.is_tensor()) {
      fail(TypeError, "torch.Size() takes an iterable of 'int' (item ", i, " is '", type_name(item), "')");
    }
    item = to_index(item);
  }
  return Value::tuple(std::move(items), size_class());
}

int64_t slice_bound(const Value& bound, int64_t if_none) {
  if (bound.is_none()) return if_none;
  if (bound.is_int()) return bound.as_int();
  if (!bound.is_tensor() && !unwrap_enum(bound).is_integral()) {
    fail(TypeError, "slice indices must be integers or None or have an __index__ method");
  }
  return to_index(bound);
}

int64_t slice_step(const Slice& slice) {
  int64_t step = slice_bound(slice.step, 1);
  if (step == 0) fail(ValueError, "slice step cannot be zero");
  return step;
}

Rows sequence_rows() { return kRows; }

}  // namespace torchscribe::values
