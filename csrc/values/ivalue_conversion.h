// Conversion between Value and c10::IValue. Callers include <ATen/core/ivalue.h> themselves.
#pragma once

#include <cstddef>

#include "values/value.h"

namespace at {
struct Generator;
}

namespace c10 {
struct Argument;
struct FunctionSchema;
struct IValue;
}  // namespace c10

namespace torchscribe {

// Converts one argument of an operator by its schema type, as PyTorch's Python binding does.
// Made once for a node; a call is then one indirect jump. A type with no conversion raises when called.
class ArgumentConverter {
 public:
  ArgumentConverter(const c10::FunctionSchema& schema, size_t index);

  c10::IValue operator()(const Value& value) const;  // TypeError if it does not fit
  // The same, but takes a tensor out of a register that is no longer needed.
  c10::IValue operator()(Value&& value) const;

  struct Plan;

 private:
  std::shared_ptr<const Plan> plan_;
};

// Converts one result of an operator by its schema type.
using ResultConverter = Value (*)(c10::IValue&& result);
ResultConverter result_converter(const c10::Argument& result);

// The default of an argument as a constant that converts back to it; nullopt if it has none.
std::optional<Value> default_value(const c10::Argument& argument);

// For the C++ API, where no schema says what is meant. Lists and dicts are copied. A set becomes a
// list, an object a dict of its attributes, an enum member its value, and a dtype its number.
// What the other side cannot hold raises TypeError.
Value from_ivalue(const c10::IValue& value);
c10::IValue to_ivalue(const Value& value);

// Whether it is an object of a C++ class that an operator has returned, such as a packed quantised weight.
bool is_native_object(const Value& value);

// An at::Generator as an opaque, and back (nullopt for any other value).
Value wrap_generator(const at::Generator& generator);
std::optional<at::Generator> unwrap_generator(const Value& value);

}  // namespace torchscribe
