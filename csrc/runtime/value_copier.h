#pragma once

#include <functional>
#include <unordered_map>
#include <utility>

#include "values/value.h"

namespace torchscribe {

// Copies containers. Whatever is shared among the values that one copier is given is shared among their copies.
class ValueCopier {
 public:
  // Gives what stands in the copy for a tensor, a symbol or an opaque value. It is asked once for each, in order.
  using Replace = std::function<Value(const Value& leaf)>;

  explicit ValueCopier(Replace replace) : replace_(std::move(replace)) {}

  Value copy(const Value& value, int depth = 0);

 private:
  Value copy_instance(const Value& value, int depth);

  Replace replace_;
  std::unordered_map<const void*, Value> copies_;
};

}  // namespace torchscribe
