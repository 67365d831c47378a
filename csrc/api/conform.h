// Outside Python there are no classes, and an IValue cannot tell a dtype from an int. The specs that a program checks
// its arguments against say what the caller's plain values stand for.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/program.h"

namespace torchscribe {

// One alternative of a spec, taken apart. Its parts are specs.
struct Form {
  Value spec;
  std::optional<Kind> kind;  // none: any value
  std::optional<Value> constant;
  ClassRef cls;
  std::optional<std::vector<Value>> items;  // of a tuple of fixed length
  Value key = "Any", item = "Any";
  std::vector<std::pair<std::string, Value>> attributes;
  std::map<std::string, std::pair<std::string, Value>, std::less<>> defaults;  // of a dataclass: how, and from what

  const Value& item_at(size_t index) const { return items && index < items->size() ? (*items)[index] : item; }
  Value attribute(std::string_view name) const;
};
std::vector<Form> forms_of(const Value& spec);

// "Any" where the program checks nothing.
std::vector<Value> parameter_specs(const Program& program, const Method& method);
Value slot_spec(const Program& program, int64_t slot);

// Makes a named tuple, a set or a list of a sequence, an object of a dict, an enum member of its value, and a dtype or
// a device of its number or name, where the spec wants one. A value that cannot be made to match stays as it is.
Value conform(const Value& value, const Value& spec);

}  // namespace torchscribe
