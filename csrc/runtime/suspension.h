// A method that gives a generator runs as a chain of functions. Each ends at a `yield` by returning one of these, which
// names the next. So every stretch is an ordinary call, optimised for the modes and the values that it meets.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/executable.h"

namespace torchscribe {

// The first of a call has no item: it stands for the generator itself.
struct Suspension final : Opaque {
  Suspension(std::string function, Value item, std::vector<Value> variables)
      : function(std::move(function)), item(std::move(item)), variables(std::move(variables)) {}

  std::string_view type_name() const override { return "generator"; }

  std::string function;  // it takes what is sent, what is thrown or None, and the variables
  Value item;
  std::vector<Value> variables;
  uint64_t rebindings = 0;  // of the module's state, so far
};

// Null for any other value.
Suspension* as_suspension(const Value& value);

// Whether some call of the method gives a generator.
bool may_stream(const Program& program, const Method& method);

// Takes the next item. `state` is a Suspension, and becomes None at the end or on an error.
std::optional<Value> next_item(Executable& executable, Value& state);

// As a generator's `close`.
void close(Executable& executable, Suspension& suspension);

}  // namespace torchscribe
