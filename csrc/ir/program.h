// All that a compiled function or module consists of.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

struct Location {
  std::string file;
  int32_t line = 0;
  int32_t column = 0;
  int32_t end_column = 0;
  std::string function;
  std::string text;                 // the source line
  LocationId caller = kNoLocation;  // where the call was, if this code was inlined
};

// One piece of module state. Slots are the only place in a program where tensors live.
struct Slot {
  Value value;
  bool constant = false;  // only upkeep stores to it
};

struct Parameter {
  enum class Passing : uint8_t { PositionalOnly, Positional, KeywordOnly };

  std::string name;
  Passing passing = Passing::Positional;
  std::optional<Value> default_value;
};

struct Method {
  std::string name;
  std::string function;
  std::vector<Parameter> parameters;                 // one for each parameter of the function
  std::vector<std::vector<std::string>> key_orders;  // the keys of each dict in the examples

  // Upkeep is a module's own version of one of nn.Module's methods, such as `train`, and is named "#<module>.<method>".
  // It runs rarely, so to the other methods its writes are like a user's.
  bool is_upkeep() const { return name.starts_with('#'); }
};

// One nn.Module of the tree. Shared submodules and tied tensors repeat an index or a slot.
struct ModuleInfo {
  enum class Role : uint8_t { Parameter, Buffer, TransientBuffer, Attribute, Training };
  struct Child {
    std::string name;
    int32_t module = 0;
  };
  struct Attribute {
    std::string name;
    Role role = Role::Attribute;
    int32_t slot = 0;
  };

  std::string class_name;
  std::vector<Child> children;
  std::vector<Attribute> attributes;
  std::vector<std::string> baked;  // attributes whose values were compiled in
  int64_t state_version = 1;       // nn.Module._version, by which a class tells the layouts of its state_dict apart
  // Python code of its own, by what it serves ("saving", "loading"), as `_customs.py` describes it.
  std::map<std::string, std::string> customs;
};

struct Program {
  std::vector<Function> functions;
  std::vector<Location> locations;
  std::vector<Slot> slots;
  std::vector<Method> methods;
  std::vector<ModuleInfo> modules;  // modules[0] is the root; empty for a plain function
  Value types;                      // a constant that tells the frontend what the methods take and give; may be None
  std::set<std::string> snapshot;   // describes each global, environment variable and attribute that was baked in
  std::set<std::string> missing_attributes;  // the code takes it that no tensor has a Python attribute of these names
  bool is_frozen = false;  // the passes then trade time to build kernels, and eager's exact rounding, for speed

  // Null if there is none of that name.
  const Function* find_function(std::string_view name) const;
  const Method* find_method(std::string_view name) const;
};

}  // namespace torchscribe
