// One view of tuples, lists, dicts, sets and objects, for code that takes them apart and rebuilds them.
#pragma once

#include <vector>

#include "values/value.h"

namespace torchscribe {

inline Value make_empty(Kind kind, ClassRef cls) {
  switch (kind) {
    case Kind::Tuple: return Value::tuple({}, std::move(cls));
    case Kind::List: return Value::list({}, std::move(cls));
    case Kind::Dict: return Value::dict(std::move(cls));
    case Kind::Set: return Value::set(std::move(cls));
    default: return Value::object(std::move(cls));
  }
}

// A sequence's items, a set's keys, or a dict's key, value, key, value, ...
inline std::vector<Value> flat_items(const Value& value) {
  if (value.is_sequence()) return value.as_sequence().items;
  std::vector<Value> items;
  if (!value.is_table()) return items;
  for (const Table::Entry& entry : value.as_table()) {
    items.push_back(entry.key);
    if (value.is(Kind::Dict)) items.push_back(entry.value);
  }
  return items;
}

inline void set_flat_items(const Value& value, std::vector<Value> items) {
  if (value.is_sequence()) {
    value.as_sequence().items = std::move(items);
  } else if (value.is_table()) {
    const bool is_dict = value.is(Kind::Dict);
    value.as_table().clear();
    for (size_t i = 0; i < items.size(); i += is_dict ? 2 : 1) {
      value.as_table().set(items[i], is_dict ? items[i + 1] : Value());
    }
  }
}

}  // namespace torchscribe
