// Truth, identity, equality, order and hashing.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "values/internal.h"

namespace torchscribe {
using namespace values;
namespace {

constexpr double kTwoTo63 = 0x1p63;

// Exact, though neither type holds every value of the other.
std::partial_ordering compare_int_to_float(int64_t a, double b) {
  if (std::isnan(b)) return std::partial_ordering::unordered;
  if (b >= kTwoTo63) return std::partial_ordering::less;
  if (b < -kTwoTo63) return std::partial_ordering::greater;
  auto whole = static_cast<int64_t>(b);
  if (a != whole) return a <=> whole;
  return static_cast<double>(whole) <=> b;
}

std::partial_ordering compare_reals(const Value& a, const Value& b) {
  if (a.is_float()) {
    return b.is_float() ? a.as_float() <=> b.as_float() : 0 <=> compare_int_to_float(b.as_int(), a.as_float());
  }
  return b.is_float() ? compare_int_to_float(a.as_int(), b.as_float()) : a.as_int() <=> b.as_int();
}

bool satisfies(Relation relation, std::partial_ordering order) {
  switch (relation) {
    case Relation::Less: return order < 0;
    case Relation::LessEqual: return order <= 0;
    case Relation::Greater: return order > 0;
    default: return order >= 0;
  }
}

Relation mirrored(Relation relation) { return static_cast<Relation>(static_cast<int>(relation) ^ 2); }

bool compares_as_tensors(const Value& a, const Value& b) {
  return (a.is_tensor() && (b.is_tensor() || b.is_number())) || (b.is_tensor() && a.is_number());
}

template <class Other>
bool tensor_holds(Relation relation, const at::Tensor& a, const Other& b) {
  switch (relation) {
    case Relation::Less: return a.lt(b).is_nonzero();
    case Relation::LessEqual: return a.le(b).is_nonzero();
    case Relation::Greater: return a.gt(b).is_nonzero();
    default: return a.ge(b).is_nonzero();
  }
}

bool tensors_equal(const Value& a, const Value& b) {
  if (!a.is_tensor()) return tensors_equal(b, a);
  return (b.is_tensor() ? a.as_tensor().eq(b.as_tensor()) : a.as_tensor().eq(to_scalar(b))).is_nonzero();
}

bool numbers_equal(const Value& a, const Value& b) {
  if (a.is_real() && b.is_real()) return compare_reals(a, b) == 0;
  auto real_part = [](const Value& number) { return number.is_real() ? number : Value(number.as_complex().real()); };
  return a.as_complex().imag() == b.as_complex().imag() && compare_reals(real_part(a), real_part(b)) == 0;
}

bool is_subset(const Table& a, const Table& b) {
  for (const Table::Entry& entry : a) {
    if (!b.find(entry.key)) return false;
  }
  return true;
}

bool tables_equal(const Value& a, const Value& b) {
  const Table& left = a.as_table();
  const Table& right = b.as_table();
  if (left.size() != right.size()) return false;
  bool ordered = has_base(a, "collections.OrderedDict") && has_base(b, "collections.OrderedDict");
  Table::Iterator beside = right.begin();
  for (const Table::Entry& entry : left) {
    const Value* other = right.find(entry.key);
    if (!other || !same_item(entry.value, *other) || (ordered && other != &beside->value)) return false;
    ++beside;
  }
  return true;
}

bool sequences_equal(const Value& a, const Value& b) {
  const std::vector<Value>& left = a.as_sequence().items;
  const std::vector<Value>& right = b.as_sequence().items;
  // Tuples compare their items first, which shows when that raises.
  if (a.is(Kind::List) && left.size() != right.size()) return false;
  auto [left_end, right_end] = std::ranges::mismatch(left, right, same_item);
  return left_end == left.end() && right_end == right.end();
}

template <class Same>
bool slices_match(const Slice& a, const Slice& b, Same same) {
  return same(a.start, b.start) && same(a.stop, b.stop) && same(a.step, b.step);
}

bool same_bits(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }

// A bijection, so distinct addresses never share a hash and tensor keys are never compared by value.
uint64_t scramble(uint64_t bits) {
  bits *= 0x9E3779B97F4A7C15;
  return bits ^ bits >> 32;
}

uint64_t combine(uint64_t seed, uint64_t part) { return scramble(std::rotl(seed, 5) ^ part); }

uint64_t hash_float(double value) {
  bool is_whole = value >= -kTwoTo63 && value < kTwoTo63 && value == std::trunc(value);
  return scramble(is_whole ? static_cast<uint64_t>(static_cast<int64_t>(value)) : std::bit_cast<uint64_t>(value));
}

// Python gives a tensor here, so the frontend emits the tensor operator.
void refuse_tensors(const Value& a, const Value& b) {
  if (compares_as_tensors(a, b)) fail(TypeError, "a comparison that was compiled for Python values got a tensor");
}

template <bool kWanted>
Value equality(Args args) {
  if (args[0].is_int() && args[1].is_int()) return (args[0].as_int() == args[1].as_int()) == kWanted;
  refuse_tensors(args[0], args[1]);
  return equal(args[0], args[1]) == kWanted;
}

template <Relation kRelation>
Value ordering(Args args) {
  if (args[0].is_int() && args[1].is_int()) return satisfies(kRelation, args[0].as_int() <=> args[1].as_int());
  refuse_tensors(args[0], args[1]);
  return holds(kRelation, args[0], args[1]);
}

template <Relation kReplacesFirst>
Value extreme(Args args) {
  return holds(kReplacesFirst, args[1], args[0]) ? args[1] : args[0];
}

constexpr uint32_t kCompares = kReadsAll | kRaises;

constexpr Primitive kRows[] = {
    {"py::eq", 2, 2, 1, kCompares, equality<true>},
    {"py::ne", 2, 2, 1, kCompares, equality<false>},
    {"py::lt", 2, 2, 1, kCompares, ordering<Relation::Less>},
    {"py::le", 2, 2, 1, kCompares, ordering<Relation::LessEqual>},
    {"py::gt", 2, 2, 1, kCompares, ordering<Relation::Greater>},
    {"py::ge", 2, 2, 1, kCompares, ordering<Relation::GreaterEqual>},
    {"py::min", 2, 2, 1, kCompares | kAliasesInput, extreme<Relation::Less>},
    {"py::max", 2, 2, 1, kCompares | kAliasesInput, extreme<Relation::Greater>},
    {"py::choose", 3, 3, 1, kAliasesInput, [](Args args) { return args[args[0].as_bool() ? 1 : 2]; }},
    {"py::is", 2, 2, 1, kPure, [](Args args) -> Value { return identical(args[0], args[1]); }},
    {"py::bool", 1, 1, 1, kCompares, [](Args args) -> Value { return truth(args[0]); }},
    {"py::not", 1, 1, 1, kCompares, [](Args args) -> Value { return !truth(args[0]); }},
};

}  // namespace

bool truth(const Value& value) {
  switch (value.kind()) {
    case Kind::None: return false;
    case Kind::Bool:
    case Kind::Int: return value.as_int() != 0;
    case Kind::Float:
    case Kind::Complex: return value.as_complex() != 0.0;
    case Kind::Str: return !value.as_str().empty();
    case Kind::Tensor: return value.as_tensor().is_nonzero();
    case Kind::Tuple:
    case Kind::List: return !value.as_sequence().items.empty();
    case Kind::Dict:
    case Kind::Set: return !value.as_table().empty();
    case Kind::Symbol: {
      const Value& content = has_base(value, "enum.Flag") ? value.as_symbol().payload : unwrap_enum(value);
      return content.is(Kind::Symbol) || truth(content);
    }
    default: return true;
  }
}

bool identical(const Value& a, const Value& b) {
  if (a.kind() != b.kind()) return false;
  if (a.bits() == b.bits()) return true;
  switch (a.kind()) {
    case Kind::Complex:
      return same_bits(a.as_complex().real(), b.as_complex().real()) &&
             same_bits(a.as_complex().imag(), b.as_complex().imag());
    case Kind::Str: return a.as_str() == b.as_str();
    case Kind::Class: return same_class(a.as_class(), b.as_class());
    case Kind::Symbol:
      return a.as_symbol().name == b.as_symbol().name && same_class(a.as_symbol().cls, b.as_symbol().cls);
    case Kind::Tuple:
      return a.as_tuple().items.empty() && b.as_tuple().items.empty() && !a.as_tuple().cls && !b.as_tuple().cls;
    default: return false;
  }
}

bool equal(const Value& first, const Value& second) {
  const Value& a = unwrap_enum(first);
  const Value& b = unwrap_enum(second);
  if (a.is_number() && b.is_number()) return numbers_equal(a, b);
  if (compares_as_tensors(a, b)) return tensors_equal(a, b);
  if (a.kind() != b.kind()) return false;
  if (!a.is_sequence() && !a.is_table() && !a.is(Kind::Slice)) return identical(a, b);
  DepthGuard guard("in comparison");
  if (a.is_sequence()) return sequences_equal(a, b);
  return a.is_table() ? tables_equal(a, b) : slices_match(a.as_slice(), b.as_slice(), same_item);
}

uint64_t hash(const Value& key) {
  const Value& value = unwrap_enum(key);
  switch (value.kind()) {
    case Kind::Float: return hash_float(value.as_float());
    case Kind::Complex: return hash_float(value.as_complex().real()) + 3 * hash_float(value.as_complex().imag());
    case Kind::Str: return std::hash<std::string>()(value.as_str());
    case Kind::Class: return std::hash<std::string>()(value.as_class()->qualname);
    case Kind::Symbol: return std::hash<std::string>()(value.as_symbol().name);
    case Kind::Tuple: {
      DepthGuard guard("while hashing");
      uint64_t seed = 1;
      for (const Value& item : value.as_tuple().items) seed = combine(seed, hash(item));
      return seed;
    }
    case Kind::Set:
    case Kind::List:
    case Kind::Dict:
    case Kind::Slice: fail(TypeError, "unhashable type: '", type_name(value), "'");
    default: return scramble(value.bits());
  }
}

bool same_constant(const Value& a, const Value& b) {
  if (identical(a, b)) return true;
  if (a.kind() != b.kind() || !(a.is(Kind::Tuple) || a.is(Kind::Slice))) return false;
  DepthGuard guard("in comparison");
  if (a.is(Kind::Slice)) return slices_match(a.as_slice(), b.as_slice(), same_constant);
  const Sequence& left = a.as_tuple();
  const Sequence& right = b.as_tuple();
  return same_class(left.cls, right.cls) && left.attributes.empty() && right.attributes.empty() &&
         std::ranges::equal(left.items, right.items, same_constant);
}

bool is_constant(const Value& value) {
  if (!value.is(Kind::Tuple) && !value.is(Kind::Slice)) {
    return !value.is_instance() && !value.is_tensor() && !value.is(Kind::Opaque);
  }
  DepthGuard guard("in a constant");
  if (value.is(Kind::Tuple)) {
    return value.as_tuple().attributes.empty() && std::ranges::all_of(value.as_tuple().items, is_constant);
  }
  const Slice& slice = value.as_slice();
  return is_constant(slice.start) && is_constant(slice.stop) && is_constant(slice.step);
}

bool values::holds(Relation relation, const Value& first, const Value& second) {
  if (first.is_real() && second.is_real()) return satisfies(relation, compare_reals(first, second));
  const Value& a = unwrap_enum(first);
  const Value& b = unwrap_enum(second);
  if (a.is_real() && b.is_real()) return holds(relation, a, b);
  // UTF-8 sorts as its code points do.
  if (a.is_str() && b.is_str()) return satisfies(relation, a.as_str() <=> b.as_str());
  if (compares_as_tensors(a, b)) {
    if (!a.is_tensor()) return holds(mirrored(relation), b, a);
    return b.is_tensor() ? tensor_holds(relation, a.as_tensor(), b.as_tensor())
                         : tensor_holds(relation, a.as_tensor(), to_scalar(b));
  }
  if (a.is_sequence() && a.kind() == b.kind()) {
    DepthGuard guard("in comparison");
    const std::vector<Value>& left = a.as_sequence().items;
    const std::vector<Value>& right = b.as_sequence().items;
    auto [x, y] = std::ranges::mismatch(left, right, same_item);
    if (x == left.end() || y == right.end()) return satisfies(relation, left.size() <=> right.size());
    return holds(relation, *x, *y);
  }
  if (a.is(Kind::Set) && b.is(Kind::Set)) {
    if (relation == Relation::Greater || relation == Relation::GreaterEqual) return holds(mirrored(relation), b, a);
    return satisfies(relation, a.as_set().size() <=> b.as_set().size()) && is_subset(a.as_set(), b.as_set());
  }
  constexpr std::string_view kSigns[] = {"<", "<=", ">", ">="};
  fail(TypeError, "'", kSigns[static_cast<int>(relation)], "' not supported between instances of '", type_name(first),
       "' and '", type_name(second), "'");
}

Rows values::comparison_rows() { return kRows; }

}  // namespace torchscribe
