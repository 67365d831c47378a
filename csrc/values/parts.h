// Describes a shape or an index, for a key by which code is looked up.
#pragma once

#include <algorithm>

#include "values/value.h"

namespace torchscribe {

// Adds the kinds and lengths to `key`, and calls `visit(leaf, depth)` for all but slices and sequences. Returns false
// if that does, or if they nest too deeply.
template <typename Key, typename Visit>
bool visit_parts(const Value& value, Key& key, const Visit& visit, int depth = 0) {
  key.push_back(static_cast<int64_t>(value.kind()));
  const auto add = [&](const Value& part) { return depth < 2 && visit_parts(part, key, visit, depth + 1); };
  if (value.is(Kind::Slice)) {
    return add(value.as_slice().start) && add(value.as_slice().stop) && add(value.as_slice().step);
  }
  if (!value.is_sequence()) return visit(value, depth);
  key.push_back(std::ssize(value.as_sequence().items));
  return std::ranges::all_of(value.as_sequence().items, add);
}

}  // namespace torchscribe
