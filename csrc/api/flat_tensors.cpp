#include "api/flat_tensors.h"

#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <map>
#include <set>

#include "api/conform.h"
#include "archive/containers.h"
#include "ir/link.h"
#include "values/spec.h"

namespace torchscribe {
namespace {

constexpr int kMaxNesting = 100;
constexpr int64_t kMaxLength = 1 << 20;  // a name alone can ask for a list of Nones

// The tensors of one value, by their paths inside it. A tensor that is the value itself has no path.
struct Part {
  std::optional<std::string_view> path;
  at::Tensor tensor;
};
using Parts = std::vector<Part>;
using Groups = std::vector<std::pair<std::string_view, Parts>>;

// Splits off the first step of each path, or with `whole` all of it. Nothing if a part has no path.
std::optional<Groups> group(const Parts& parts, bool whole = false) {
  Groups groups;
  std::map<std::string_view, size_t> positions;
  for (const auto& [path, tensor] : parts) {
    if (!path) return std::nullopt;
    const size_t dot = whole ? path->npos : path->find('.');
    const auto [entry, is_new] = positions.emplace(path->substr(0, dot), groups.size());
    if (is_new) groups.emplace_back(entry->first, Parts());
    groups[entry->second].second.push_back(
        {dot == path->npos ? std::nullopt : std::optional(path->substr(dot + 1)), tensor});
  }
  return groups;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? std::optional(number) : std::nullopt;
}

// A file holds only tensors, so one of a single element stands for a number where no tensor will do.
Value leaf(const at::Tensor& tensor, const Value& spec) {
  if (tensor.numel() != 1 || matches_spec(tensor, spec)) return tensor;
  const at::Scalar number = tensor.item();
  if (number.isBoolean()) return number.toBool();
  if (number.isIntegral(false)) return conform(number.toLong(), spec);
  return number.isFloatingPoint() ? Value(number.toDouble()) : Value(std::complex<double>(number.toComplexDouble()));
}

std::optional<Value> assemble(const Parts& parts, const Value& spec);

std::optional<Value> assemble_sequence(const Groups& groups, const Form& form) {
  const std::vector<std::string> no_fields, &fields = form.cls ? form.cls->fields : no_fields;
  std::vector<Parts> slots(form.items ? form.items->size() : 0);
  for (const auto& [name, parts] : groups) {
    const auto field = std::ranges::find(fields, name);
    const int64_t index = field != fields.end() ? field - fields.begin() : parse_integer(name).value_or(-1);
    if (index < 0 || index >= kMaxLength) return std::nullopt;
    if (index >= std::ssize(slots)) slots.resize(index + 1);
    if (!slots[index].empty()) return std::nullopt;  // given by position and by name
    slots[index] = parts;
  }
  std::vector<Value> items;
  for (const Parts& parts : slots) {
    std::optional<Value> item = assemble(parts, form.item_at(items.size()));
    if (!item) return std::nullopt;
    items.push_back(std::move(*item));
  }
  return Value::tuple(std::move(items));
}

std::optional<Value> assemble_dict(Groups groups, const Form& form) {
  const bool is_object = form.kind == Kind::Object;
  for (const auto& [name, spec] : form.attributes) {
    const bool is_given = std::ranges::count(groups, name, &Groups::value_type::first);
    if (is_object && !is_given && !form.defaults.contains(name)) groups.emplace_back(name, Parts());
  }
  Value dict = Value::dict();
  for (const auto& [name, parts] : groups) {
    const std::optional<Value> item = assemble(parts, is_object ? form.attribute(name) : form.item);
    if (!item) return std::nullopt;
    const std::optional<int64_t> number = matches_spec(name, form.key) ? std::nullopt : parse_integer(name);
    dict.as_dict().set(number ? Value(*number) : Value(name), *item);
  }
  return dict;
}

// Plain containers, which conform() then gives their classes.
std::optional<Value> assemble_as(const Parts& parts, const Form& form) {
  const std::optional<Groups> groups = group(parts);
  if (!groups) return std::nullopt;
  if (parts.empty() && (form.constant || !form.kind)) return form.constant.value_or(Value());
  if (form.kind == Kind::Tuple || form.kind == Kind::List || form.kind == Kind::Set || !form.kind) {
    if (std::optional<Value> sequence = assemble_sequence(*groups, form)) return sequence;
  }
  if (form.kind != Kind::Dict && form.kind != Kind::Object && form.kind) return std::nullopt;
  if (std::optional<Value> dict = assemble_dict(*groups, form)) return dict;
  return assemble_dict(*group(parts, /*whole=*/true), form);  // keys may hold dots, as in a state_dict
}

// A value that matches the spec, if the parts make one. No parts stand for None, or else for an empty container.
std::optional<Value> assemble(const Parts& parts, const Value& spec) {
  if (parts.empty() && matches_spec(Value(), spec)) return Value();
  if (parts.size() == 1 && !parts[0].path) {
    Value value = leaf(parts[0].tensor, spec);
    return matches_spec(value, spec) ? std::optional(std::move(value)) : std::nullopt;
  }
  for (const Form& form : forms_of(spec)) {
    const std::optional<Value> plain = assemble_as(parts, form);
    if (!plain) continue;
    if (Value value = conform(*plain, form.spec); matches_spec(value, form.spec)) return value;
  }
  return std::nullopt;
}

// What does not fit the spec is passed all the same, for the program to say what it expects.
Value to_argument(const std::string& name, const Parts& parts, const Value& spec) {
  if (parts.size() == 1 && !parts[0].path) return leaf(parts[0].tensor, spec);
  for (const Value& wanted : {spec, Value("Any")}) {
    if (std::optional<Value> value = assemble(parts, wanted)) return *value;
  }
  throw std::runtime_error("'" + name + "' is given both as a tensor and in parts");
}

void flatten(const Value& value, const std::string& name, int depth, Flat& flat) {
  safetensors::Tensors& outputs = flat.tensors;
  if (depth > kMaxNesting) throw std::runtime_error("the result nests too deeply, or holds itself");
  const auto part = [&](const std::string& key, const Value& item) {
    flatten(item, name + "." + key, depth + 1, flat);
  };
  if (value.is_tensor()) {
    outputs.emplace_back(name, value.as_tensor());
  } else if (value.is_integral()) {
    outputs.emplace_back(name, at::scalar_tensor(value.as_int(), value.is_bool() ? at::kBool : at::kLong));
  } else if (value.is_float()) {
    outputs.emplace_back(name, at::scalar_tensor(value.as_float(), at::kDouble));
  } else if (value.is_sequence()) {
    const Sequence& sequence = value.as_sequence();
    const bool named = sequence.cls && sequence.cls->fields.size() == sequence.items.size();
    for (size_t i = 0; i < sequence.items.size(); ++i) {
      part(named ? sequence.cls->fields[i] : std::to_string(i), sequence.items[i]);
    }
  } else if (value.is(Kind::Dict)) {
    for (const Table::Entry& entry : value.as_dict()) part(str(entry.key), entry.value);
  } else if (value.is(Kind::Object)) {
    for (const auto& [key, attribute] : value.as_object().attributes) part(key, attribute);
  } else if (!value.is_none()) {
    flat.texts.emplace_back(name, str(value));
  }
}

template <typename Visit>
void for_each_dict(const Value& value, Visit&& visit) {
  if (!value.is_instance()) return;
  if (value.is(Kind::Dict) && value.as_dict().size() > 1) visit(value.as_dict());
  for (const Value& item : flat_items(value)) for_each_dict(item, visit);
  for (const auto& [name, attribute] : value.as_instance().attributes) for_each_dict(attribute, visit);
}

// Null unless the examples that have all its keys agree on their order.
std::optional<std::vector<Value>> keys_in_order(const Table& dict, const Method& method) {
  std::map<std::string, Value> by_name;
  for (const Table::Entry& entry : dict) by_name[str(entry.key)] = entry.key;
  std::optional<std::vector<Value>> found;
  for (const std::vector<std::string>& example : method.key_orders) {
    std::vector<Value> keys;
    for (const std::string& name : example) {
      if (by_name.contains(name)) keys.push_back(by_name[name]);
    }
    if (keys.size() != dict.size()) continue;
    if (found && !std::ranges::equal(*found, keys, equal)) return std::nullopt;
    found = std::move(keys);
  }
  return found;
}

void put_in_order(Table& dict, const Method& method) {
  for (const Value& key : keys_in_order(dict, method).value_or(std::vector<Value>())) dict.set(key, *dict.erase(key));
}

bool may_see_order(const Program& program, const Method& method) {
  for (const Function* function : with_callees(program, method.function)) {
    for (const Node& node : function->nodes()) {
      const std::string& name = node.op->name;
      const bool lists = name == "py::tuple" || name == "py::list" || name == "dict::values" || name == "dict::items" ||
                         name == "dict::popitem" || name == "dict::end_key";
      if (lists && !node.inputs.empty() && function->type_of(node.inputs.front()).may_be(Kind::Dict)) return true;
    }
  }
  return false;
}

std::string signature(const Method& method) {
  std::string names;
  for (const Parameter& parameter : method.parameters) names += (names.empty() ? "" : ", ") + parameter.name;
  return method.name + "(" + names + ")";
}

}  // namespace

Call gather_arguments(const Program& program, const Method& method, const safetensors::Tensors& inputs,
                      const Keywords& whole) {
  Parts all;
  for (const auto& [name, tensor] : inputs) {
    if (std::ranges::count(name, '.') > kMaxNesting) throw std::runtime_error("an input nests too deeply");
    all.push_back({name, tensor});
  }
  const Groups given = *group(all);
  std::set<std::string_view> names;
  const auto check = [&](std::string_view name) {
    if (!names.insert(name).second) throw std::runtime_error(c10::str("the input '", name, "' is given twice"));
    if (std::ranges::count(method.parameters, name, &Parameter::name)) return;
    throw std::runtime_error(c10::str("the input '", name, "' is not a parameter of ", signature(method)));
  };
  for (const auto& [name, parts] : given) check(name);
  for (const auto& [name, value] : whole) check(name);

  const std::vector<Value> specs = parameter_specs(program, method);
  Call call;
  for (size_t index = 0; index < specs.size(); ++index) {
    const auto& [name, passing, default_value] = method.parameters[index];
    const auto found = std::ranges::find(given, name, &Groups::value_type::first);
    const auto ready = std::ranges::find(whole, name, &Keywords::value_type::first);
    if (!names.contains(name) && !default_value) {
      throw std::runtime_error("no input is named '" + name + "', for " + signature(method));
    }
    Value value = ready == whole.end() ? default_value.value_or(Value()) : ready->second;
    if (found != given.end()) {
      for_each_dict(value = to_argument(name, found->second, specs[index]),
                    [&](Table& dict) { put_in_order(dict, method); });
      call.from_parts.push_back(value);
    }
    if (passing == Parameter::Passing::KeywordOnly) {
      call.keywords.emplace_back(name, value);
    } else {
      call.arguments.push_back(value);
    }
  }
  return call;
}

void warn_of_unknown_orders(const Program& program, const Method& method, const Call& call) {
  if (!may_see_order(program, method)) return;
  const auto warn = [&](const Table& dict) {
    if (keys_in_order(dict, method)) return;
    Value keys = Value::list();
    for (const Table::Entry& entry : dict) keys.as_list().items.push_back(entry.key);
    std::cerr << "torchscribe-run: warning: a dict gets its keys in the file's order, " << repr(keys)
              << ", which safetensors may have sorted. For another, compile with an example that has it\n";
  };
  for (const Value& argument : call.from_parts) for_each_dict(argument, warn);
}

Flat flatten_result(const Value& result) {
  Flat flat;
  flatten(result, "output", 0, flat);
  return flat;
}

}  // namespace torchscribe
