// The common cases of the hottest primitives, for the interpreter's loop. Each returns false, having done nothing,
// for a case that it leaves to the primitive itself: other kinds, overflow, and anything that raises.
#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>
#include <memory>

#include "values/value.h"

namespace torchscribe::inlined {

inline bool both_ints(const Value& a, const Value& b) { return C10_LIKELY(a.is_int() && b.is_int()); }

// Python converts the int, if there is one.
inline bool float_arithmetic(const Value& a, const Value& b) {
  return (a.is_float() && b.is_real()) || (a.is_real() && b.is_float());
}

// Assignment would read the old payload, which stalls on a store that is still under way.
template <typename T>
bool store(Value& result, T value) {
  if (C10_UNLIKELY(result.kind() >= Kind::Tensor)) result = Value();
  std::construct_at(&result, std::move(value));
  return true;
}

// Most copies are of numbers, which need no temporary.
inline bool copy(Value& result, const Value& value) {
  if (C10_UNLIKELY(value.kind() >= Kind::Tensor || result.kind() >= Kind::Tensor)) return store(result, value);
  if (&result != &value) std::construct_at(&result, value);
  return true;
}

struct Add {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    int64_t sum;
    if (both_ints(a, b)) return !__builtin_add_overflow(a.as_int(), b.as_int(), &sum) && store(result, sum);
    return float_arithmetic(a, b) && store(result, a.as_float() + b.as_float());
  }
};

struct Subtract {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    int64_t rest;
    if (both_ints(a, b)) return !__builtin_sub_overflow(a.as_int(), b.as_int(), &rest) && store(result, rest);
    return float_arithmetic(a, b) && store(result, a.as_float() - b.as_float());
  }
};

struct Multiply {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    int64_t product;
    if (both_ints(a, b)) return !__builtin_mul_overflow(a.as_int(), b.as_int(), &product) && store(result, product);
    return float_arithmetic(a, b) && store(result, a.as_float() * b.as_float());
  }
};

struct Divide {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    return float_arithmetic(a, b) && b.as_float() != 0 && store(result, a.as_float() / b.as_float());
  }
};

// C++ and Python round alike when neither operand is negative.
template <typename Operation>
struct DivideIntegers {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    return both_ints(a, b) && a.as_int() >= 0 && b.as_int() > 0 && store(result, Operation()(a.as_int(), b.as_int()));
  }
};

// Python compares an int with a float exactly, which converting the int does not.
template <typename Relation>
struct Compare {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    if (both_ints(a, b)) return store(result, Relation()(a.as_int(), b.as_int()));
    if (a.is_integral() && b.is_integral()) return store(result, Relation()(a.as_int(), b.as_int()));
    return a.is_float() && b.is_float() && store(result, Relation()(a.as_float(), b.as_float()));
  }
};

struct GetItem {
  bool operator()(const Value& container, const Value& key, Value& result) const {
    if (C10_UNLIKELY(!container.is_sequence() || !key.is_int())) return false;
    const std::vector<Value>& items = container.as_sequence().items;
    return static_cast<uint64_t>(key.as_int()) < items.size() && copy(result, items[key.as_int()]);
  }
};

inline bool set_item(const Value& container, const Value& key, const Value& item) {
  if (C10_UNLIKELY(!container.is(Kind::List) || !key.is_int() || item.kind() >= Kind::Tensor)) return false;
  Sequence& list = container.as_list();
  if (static_cast<uint64_t>(key.as_int()) >= list.items.size()) return false;
  ++list.version;
  return copy(list.items[key.as_int()], item);
}

template <typename Wins>
struct Extreme {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    if (both_ints(a, b)) return store(result, Wins()(b.as_int(), a.as_int()) ? b.as_int() : a.as_int());
    return a.is_float() && b.is_float() &&
           store(result, Wins()(b.as_float(), a.as_float()) ? b.as_float() : a.as_float());
  }
};

template <typename Operation>
struct Bitwise {
  bool operator()(const Value& a, const Value& b, Value& result) const {
    return both_ints(a, b) && store(result, Operation()(a.as_int(), b.as_int()));
  }
};

struct Length {
  bool operator()(const Value& container, const Value&, Value& result) const {
    return container.is_sequence() && store(result, int64_t{std::ssize(container.as_sequence().items)});
  }
};

struct Choose {
  const Value& if_true;

  bool operator()(const Value& test, const Value& if_false, Value& result) const {
    const Value* const choices[] = {&if_false, &if_true};  // a branch here would often be mispredicted
    return test.is_bool() && copy(result, *choices[test.as_bool()]);
  }
};

struct Not {
  bool operator()(const Value& a, const Value&, Value& result) const {
    return a.is_bool() && store(result, !a.as_bool());
  }
};

}  // namespace torchscribe::inlined
