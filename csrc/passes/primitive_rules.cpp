// The facts that follow from Python's semantics, and from those of PyTorch's Python binding.
#include <c10/core/Device.h>
#include <c10/core/Layout.h>
#include <c10/core/ScalarType.h>

#include <algorithm>
#include <unordered_map>

#include "passes/fact_rules.h"

namespace torchscribe {
namespace {

struct Call {
  std::string_view name;
  Operands operands;
  size_t outputs;
  c10::ScalarType default_dtype;

  const Fact& operator[](size_t index) const { return *operands[index]; }
};

constexpr Type kIntegral = Type::of(Kind::Int, Kind::Bool);
constexpr Type kReal = kIntegral | Type::of(Kind::Float);

Outcome answer(const Value& value) { return idle(Fact::of_constant(value)); }
Outcome gives(Kind kind, bool is_idle = false) { return {{Fact::of_kind(kind)}, is_idle}; }

// Numbers

Outcome arithmetic(const Call& in) {
  const Fact &a = in[0], &b = in[1];
  bool adds = in.name == "py::add", subtracts = in.name == "py::sub";
  if (adds && a.kinds.is(Kind::Tuple) && b.kinds.is(Kind::Tuple) && a.items && b.items && a.is_size == false &&
      b.is_size == false) {
    std::vector<Fact> items = *a.items;
    items.insert(items.end(), b.items->begin(), b.items->end());
    return idle(Fact::of_sequence(Kind::Tuple, std::move(items)));
  }
  if (!a.kinds.within(kReal) || !b.kinds.within(kReal)) return {};
  if (a.kinds.is(Kind::Int) && b.kinds.is(Kind::Int)) {
    if ((adds || subtracts) && b.as_int() == 0) return idle(a);
    if (adds && a.as_int() == 0) return idle(b);
    if (subtracts && same_size(a.size, b.size)) return answer(0);
  }
  if (in.name == "py::truediv" || a.kinds.is(Kind::Float) || b.kinds.is(Kind::Float)) return gives(Kind::Float);
  return a.kinds.within(kIntegral) && b.kinds.within(kIntegral) ? gives(Kind::Int) : known({.kinds = kReal});
}

Outcome comparison(const Call& in) {
  if (!in[0].kinds.within(kReal) || !in[1].kinds.within(kReal)) return gives(Kind::Bool);
  if (same_size(in[0].size, in[1].size))
    return answer(in.name == "py::eq" || in.name == "py::le" || in.name == "py::ge");
  return gives(Kind::Bool, true);
}

Outcome extreme(const Call& in) {
  return in[0].kinds.within(kReal) && in[1].kinds.within(kReal) ? idle(join(in[0], in[1])) : Outcome();
}

Outcome identity_test(const Call& in) {
  if (!in[0].kinds.overlaps(in[1].kinds)) return answer(false);
  return in[0].is_none() && in[1].is_none() ? answer(true) : gives(Kind::Bool);
}

template <Kind kind>
Outcome conversion(const Call& in) {
  return in.operands.size() == 1 && in[0].kinds.is(kind) ? idle(in[0]) : gives(kind);
}

Outcome choose(const Call& in) {
  if (std::optional<bool> first = in[0].as_bool()) return idle(in[*first ? 1 : 2]);
  return {{join(in[1], in[2])}, in[0].kinds.is(Kind::Bool)};
}

// Tests of types

std::optional<bool> matches(const Fact& fact, const Value& spec) {
  if (spec.is_str()) {
    if (spec.as_str() == "Any") return true;
    std::optional<Kind> kind = parse_kind(spec.as_str());
    if (!kind || (fact.kinds.may_be(*kind) && !fact.kinds.is(*kind))) return std::nullopt;
    return fact.kinds.is(*kind);
  }
  if (!spec.is(Kind::Tuple) || spec.as_tuple().items.size() < 2 || !spec.as_tuple().items[0].is_str())
    return std::nullopt;
  const std::string& form = spec.as_tuple().items[0].as_str();
  std::span<const Value> parts = std::span(spec.as_tuple().items).subspan(1);
  if (form == "union") {
    for (const Value& part : parts) {
      if (std::optional<bool> match = matches(fact, part); match != false) return match;
    }
    return false;
  }
  if (form == "class" && parts.size() == 2 && parts[0].is_none()) {
    std::optional<bool> match = matches(fact, parts[1]);
    return match == false || fact.is_size == false ? match : std::nullopt;
  }
  if (form == "is" && !fact.kinds.may_be(parts[0].kind())) return false;
  if (form == "tuple" && fact.kinds.is(Kind::Tuple) && fact.items && fact.items->size() == parts.size()) {
    auto sure = [](const Fact& item, const Value& part) { return matches(item, part) == true; };
    if (std::ranges::equal(*fact.items, parts, sure)) return true;
  }
  return std::nullopt;
}

Outcome which(const Call& in) {
  if (!in[1].constant || !in[1].kinds.is(Kind::Tuple)) return gives(Kind::Int);
  const std::vector<Value>& specs = in[1].constant->as_tuple().items;
  for (int64_t index = 0; index < std::ssize(specs); ++index) {
    std::optional<bool> match = matches(in[0], specs[index]);
    if (!match) return gives(Kind::Int);
    if (*match) return answer(index);
  }
  return answer(-1);
}

Outcome expect(const Call& in) { return {.idle = in[1].constant && matches(in[0], *in[1].constant) == true}; }

// Sequences

template <Kind kind>
Outcome make_sequence(const Call& in) {
  std::vector<Fact> items;
  for (const Fact* operand : in.operands) items.push_back(*operand);
  return idle(Fact::of_sequence(kind, std::move(items)));
}

// A slice keeps its bounds as items.
Outcome make_slice(const Call& in) {
  return idle({.kinds = Type::of(Kind::Slice), .items = std::vector{in[0], in[1], in[2]}});
}

std::optional<std::vector<Fact>> bounds_of(const Fact& slice) {
  if (!slice.kinds.is(Kind::Slice)) return std::nullopt;
  if (!slice.constant) return slice.items;
  const Slice& bounds = slice.constant->as_slice();
  return std::vector{Fact::of_constant(bounds.start), Fact::of_constant(bounds.stop), Fact::of_constant(bounds.step)};
}

bool has_items(const Fact& fact) { return fact.items && (fact.kinds.is(Kind::Tuple) || fact.kinds.is(Kind::List)); }

// A slice's bound within `length` items.
std::optional<int64_t> clamp_bound(const Fact& bound, int64_t length, int64_t fallback) {
  if (bound.is_none()) return fallback;
  std::optional<int64_t> at = bound.as_int();
  return at ? std::optional(std::clamp<int64_t>(*at < 0 ? *at + length : *at, 0, length)) : std::nullopt;
}

Outcome get_item(const Call& in) {
  if (in[0].item_kinds && in[1].kinds.within(kIntegral)) return known({.kinds = *in[0].item_kinds});
  if (!has_items(in[0])) return {};
  const std::vector<Fact>& items = *in[0].items;
  int64_t length = std::ssize(items);
  if (std::optional<int64_t> at = wrap_dim(in[1].as_int(), length)) return idle(items[*at]);
  std::optional<std::vector<Fact>> bounds = bounds_of(in[1]);
  if (!bounds || !(*bounds)[2].is_none() || !in[0].kinds.is(Kind::Tuple) || !in[0].is_size) return {};
  std::optional<int64_t> start = clamp_bound((*bounds)[0], length, 0), stop = clamp_bound((*bounds)[1], length, length);
  if (!start || !stop) return {};
  std::vector<Fact> part(items.begin() + *start, items.begin() + std::max(*start, *stop));
  return idle(Fact::of_sequence(Kind::Tuple, std::move(part), *in[0].is_size));
}

Outcome length(const Call& in) {
  if (has_items(in[0])) return answer(std::ssize(*in[0].items));
  return in[0].kinds.is(Kind::Tensor) && in[0].rank() > 0 ? idle(Fact::of_size(in[0].sizes->front()))
                                                          : gives(Kind::Int);
}

template <Kind kind>
Outcome to_sequence(const Call& in) {
  return has_items(in[0]) ? idle(Fact::of_sequence(kind, *in[0].items)) : gives(kind);
}

Outcome unpack(const Call& in) {
  if (has_items(in[0]) && in[0].items->size() == in.outputs) return {*in[0].items, true};
  // A split of a size that is unknown gives any number of pieces, all like this one.
  if (in[0].kinds.is(Kind::Tuple) && in[0].plain) {
    return {std::vector(in.outputs, tensor_fact(in[0].dtype, in[0].device, in[0].sizes))};
  }
  return {};
}

// Tensors

bool is_plain_tensor(const Fact& fact) { return fact.plain && fact.kinds.is(Kind::Tensor); }

Outcome tensor_property(const Call& in) {
  const Fact& tensor = in[0];
  std::string_view name = in.name.substr(std::string_view("tensor::").size());
  bool counts = name == "dim" || name == "size" || name == "numel";
  if (!is_plain_tensor(tensor)) return counts ? gives(Kind::Int) : Outcome();
  if (name == "layout") return answer(c10::kStrided);
  if (name == "is_nested" || name == "is_quantized") return answer(false);
  if (name == "dtype") return tensor.dtype ? answer(*tensor.dtype) : Outcome();
  if (name == "device") return tensor.device.is_none() ? Outcome() : answer(tensor.device);
  if (name == "shape") {
    if (!tensor.sizes) return gives(Kind::Tuple, true);
    std::vector<Fact> items;
    for (Size size : *tensor.sizes) items.push_back(Fact::of_size(size));
    return idle(Fact::of_sequence(Kind::Tuple, std::move(items), true));
  }
  if (!tensor.sizes) return gives(Kind::Int);
  if (name == "dim") return answer(tensor.rank());
  if (name == "size") {
    std::optional<int64_t> dim = wrap_dim(in[1].as_int(), tensor.rank());
    return dim ? idle(Fact::of_size((*tensor.sizes)[*dim])) : gives(Kind::Int);
  }
  int64_t count = 1;
  for (Size size : *tensor.sizes) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count)) return gives(Kind::Int, true);
  }
  return answer(count);
}

Outcome read_elements(const Call& in) {
  if (!is_plain_tensor(in[0]) || !in[0].dtype || !in[0].sizes) return {};
  c10::ScalarType dtype = *in[0].dtype;
  Kind kind = dtype == at::kBool           ? Kind::Bool
              : c10::isFloatingType(dtype) ? Kind::Float
              : c10::isComplexType(dtype)  ? Kind::Complex
                                           : Kind::Int;
  if (in.name == "tensor::item" || in[0].rank() == 0) return gives(kind);
  return known(
      {.kinds = Type::of(Kind::List), .item_kinds = Type::of(in[0].rank() == 1 ? kind : Kind::List), .is_size = false});
}

Outcome from_data(const Call& in) {
  const Fact& data = in[0];
  bool is_number = data.kinds.within(kReal);
  auto holds_number = [](const Fact& item) { return item.kinds.within(kReal); };
  if (!is_number && !(has_items(data) && std::ranges::all_of(*data.items, holds_number))) return {};
  Fact result = tensor_fact({}, {}, is_number ? std::vector<Size>() : std::vector<Size>{std::ssize(*data.items)});
  if (in[1].constant && in[1].kinds.is(Kind::Dtype)) result.dtype = in[1].constant->as_dtype();
  if (in[1].is_none() && data.kinds.is(Kind::Int)) result.dtype = at::kLong;
  if (in[1].is_none() && data.kinds.is(Kind::Float)) result.dtype = in.default_dtype;
  if (in[2].is_none()) result.device = c10::Device(at::kCPU);
  if (in[2].constant && same_constant(*in[2].constant, c10::Device(at::kCPU))) result.device = *in[2].constant;
  return known(std::move(result));
}

bool is_mask(const Fact& part) { return part.dtype == at::kBool || part.dtype == at::kByte; }

// How many of the tensor's dimensions one part of an index stands for, if that is known.
std::optional<int64_t> dims_indexed(const Fact& part) {
  if (part.is_none() || part.kinds.is(Kind::Ellipsis)) return 0;
  if (part.kinds.is(Kind::Int) || part.kinds.is(Kind::Slice)) return 1;
  if (!is_plain_tensor(part) || !part.dtype || !part.sizes) return std::nullopt;
  if (is_mask(part)) return part.rank() > 0 ? std::optional(part.rank()) : std::nullopt;
  return 1;
}

// Ints and 0-d tensors select first. The other tensors then broadcast, in place if they are neighbours, else in front.
std::optional<std::vector<Size>> indexed_sizes(const std::vector<Size>& sizes, std::span<const Fact> parts) {
  int64_t skipped = std::ssize(sizes), ellipses = 0;
  for (const Fact& part : parts) {
    std::optional<int64_t> dims = dims_indexed(part);
    if (!dims) return std::nullopt;
    skipped -= *dims;
    ellipses += part.kinds.is(Kind::Ellipsis);
  }
  if (skipped < 0 || ellipses > 1) return std::nullopt;
  std::vector<Size> result, gathered;
  std::optional<size_t> gathered_at;
  bool neighbours = true;
  auto next = sizes.begin();
  for (const Fact& part : parts) {
    if (part.is_none()) {
      result.push_back(1);
    } else if (part.kinds.is(Kind::Ellipsis)) {
      for (int64_t count = 0; count < skipped; ++count) result.push_back(*next++);
    } else if (part.kinds.is(Kind::Slice)) {
      std::optional<std::vector<Fact>> bounds = bounds_of(part);
      result.push_back(bounds ? slice_length(*next, (*bounds)[0], (*bounds)[1], (*bounds)[2]) : kUnknownSize);
      ++next;
    } else {
      next += *dims_indexed(part);
      if (part.rank() <= 0) continue;
      gathered = broadcast(gathered, is_mask(part) ? std::vector{kUnknownSize} : *part.sizes);
      neighbours &= gathered_at.value_or(result.size()) == result.size();
      gathered_at = result.size();
    }
  }
  result.insert(result.end(), next, sizes.end());
  result.insert(result.begin() + (neighbours ? gathered_at.value_or(0) : 0), gathered.begin(), gathered.end());
  return result;
}

Outcome index_tensor(const Call& in) {
  if (!in[0].is_plain_or_none()) return {};
  bool is_tuple = in[1].kinds.is(Kind::Tuple) && in[1].items;
  std::span<const Fact> parts = is_tuple ? std::span(*in[1].items) : std::span(&in[1], 1);
  if (!std::ranges::all_of(parts, [](const Fact& part) { return part.plain || dims_indexed(part); })) return {};
  return known(tensor_fact(in[0].dtype, in[0].device, in[0].sizes ? indexed_sizes(*in[0].sizes, parts) : std::nullopt));
}

Outcome widen(const Call& in) {
  if (!is_plain_tensor(in[0]) || !in[2].items || !in[3].constant || !in[3].kinds.is(Kind::Dtype) || !in[4].as_bool())
    return {};
  std::vector<Size> sizes;
  for (const Fact& size : *in[2].items) sizes.push_back(size.as_size());
  if (*in[4].as_bool()) std::ranges::reverse(sizes);
  return known(tensor_fact(in[3].constant->as_dtype(), in[0].device, std::move(sizes)));
}

using Rule = Outcome (*)(const Call&);

std::unordered_map<std::string_view, Rule> make_rules() {
  std::unordered_map<std::string_view, Rule> rules;
  auto add = [&](std::initializer_list<std::string_view> names, Rule rule) {
    for (std::string_view name : names) rules[name] = rule;
  };
  add({"py::add", "py::sub", "py::mul", "py::truediv", "py::floordiv", "py::mod"}, arithmetic);
  add({"py::eq", "py::ne", "py::lt", "py::le", "py::gt", "py::ge"}, comparison);
  add({"py::min", "py::max"}, extreme);
  add({"py::is"}, identity_test);
  add({"py::bool"}, conversion<Kind::Bool>);
  add({"py::int", "py::index"}, conversion<Kind::Int>);
  add({"py::float"}, conversion<Kind::Float>);
  add({"py::not", "py::contains"}, [](const Call&) { return gives(Kind::Bool); });
  add({"py::range_length"}, [](const Call&) { return gives(Kind::Int); });
  add({"math::sqrt", "math::exp", "math::log"}, [](const Call&) { return gives(Kind::Float); });
  add({"py::choose"}, choose);
  add({"py::which"}, which);
  add({"py::expect"}, expect);
  add({"py::make_tuple"}, make_sequence<Kind::Tuple>);
  add({"py::make_list"}, make_sequence<Kind::List>);
  add({"py::slice"}, make_slice);
  add({"py::getitem"}, get_item);
  add({"py::len"}, length);
  add({"py::tuple"}, to_sequence<Kind::Tuple>);
  add({"py::list"}, to_sequence<Kind::List>);
  add({"py::unpack"}, unpack);
  add({"tensor::shape", "tensor::size", "tensor::dim", "tensor::numel", "tensor::dtype", "tensor::device",
       "tensor::layout", "tensor::is_nested", "tensor::is_quantized"},
      tensor_property);
  add({"tensor::item", "tensor::tolist"}, read_elements);
  add({"tensor::from_data"}, from_data);
  add({"tensor::widen"}, widen);
  add({"tensor::index", "tensor::view_index"}, index_tensor);
  add({"tensor::default_dtype"}, [](const Call& in) { return answer(in.default_dtype); });
  return rules;
}

}  // namespace

Size slice_length(Size size, const Fact& start, const Fact& stop, const Fact& step) {
  if (!step.is_none() && step.as_int() != 1) return kUnknownSize;
  if ((start.is_none() || start.as_int() == 0) && (stop.is_none() || same_size(stop.size, size))) return size;
  if (size < 0) return kUnknownSize;
  std::optional<int64_t> first = clamp_bound(start, size, 0), last = clamp_bound(stop, size, size);
  return first && last ? std::max<int64_t>(*last - *first, 0) : kUnknownSize;
}

Outcome primitive_outcome(const Operator& op, Operands operands, size_t outputs, c10::ScalarType default_dtype) {
  static const std::unordered_map<std::string_view, Rule> rules = make_rules();
  auto rule = rules.find(op.name);
  return rule == rules.end() ? Outcome() : rule->second({op.name, operands, outputs, default_dtype});
}

}  // namespace torchscribe
