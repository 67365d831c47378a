#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "values/ivalue_conversion.h"

namespace c10 {
class OperatorHandle;
}

namespace torchscribe {

// One node's call of a dispatcher operator, with its handle, conversions and constant arguments resolved once.
class DispatcherCall {
 public:
  explicit DispatcherCall(const Node& node);
  ~DispatcherCall();

  template <typename ValueReference>
  c10::IValue argument(size_t index, ValueReference&& value) const {
    const Argument& argument = arguments_[index];
    return argument.converted ? *argument.converted : argument.convert(std::forward<ValueReference>(value));
  }

  // Replaces the arguments, which are all that the stack holds, with the results.
  void operator()(std::vector<c10::IValue>& stack) const;

  Value result(size_t index, c10::IValue&& value) const { return results_[index](std::move(value)); }

 private:
  struct Argument {
    ArgumentConverter convert;
    std::optional<c10::IValue> converted;
  };

  const Operator& op_;
  std::unique_ptr<const c10::OperatorHandle> handle_;  // null outside aten
  std::vector<Argument> arguments_;
  std::vector<ResultConverter> results_;
  std::optional<size_t> device_argument_;
};

}  // namespace torchscribe
