#include "api/run/json_values.h"

#include <charconv>

#include "api/conform.h"
#include "archive/containers.h"
#include "ir/operator.h"
#include "values/error.h"
#include "values/primitive.h"
#include "values/spec.h"

namespace torchscribe {
namespace {

template <typename... Values>
Value call_primitive(std::string_view name, const Values&... values) {
  const Value* arguments[] = {&values...};
  return get_operator(name).primitive->call(Args(arguments, sizeof...(values)));
}

// JSON's keys are all strings.
Value key_for(const std::string& name, const Value& spec) {
  int64_t number = 0;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return !matches_spec(name, spec) && std::to_string(number) == name ? Value(number) : Value(name);
}

Value plain_value(const Json& json, const Form& form) {
  if (json.holds<Json::Array>()) {
    std::vector<Value> items;
    for (const Json& item : json.array()) items.push_back(from_json(item, form.item_at(items.size())));
    return Value::list(std::move(items));
  }
  if (json.holds<Json::Object>() && form.cls && form.cls->fields.size() == json.object().size() && form.items) {
    std::vector<Value> items;
    for (const std::string& field : form.cls->fields)
      items.push_back(from_json(json[field], form.item_at(items.size())));
    return Value::list(std::move(items));
  }
  if (json.holds<Json::Object>()) {
    const Value dict = Value::dict();
    for (const auto& [name, item] : json.object()) {
      dict.as_dict().set(key_for(name, form.key),
                         from_json(item, form.kind == Kind::Object ? form.attribute(name) : form.item));
    }
    return dict;
  }
  if (json.holds<std::string>()) return json.string();
  if (json.holds<double>()) return json.real();
  return json.is_null() ? Value() : json.holds<bool>() ? Value(json.boolean()) : Value(json.integer());
}

Json to_json(const Value& value, int depth) {
  if (depth > Json::kMaxDepth) throw std::runtime_error("the result nests too deeply, or holds itself");
  Json::Object members;
  switch (value.kind()) {
    case Kind::None: return {};
    case Kind::Bool: return value.as_bool();
    case Kind::Int: return value.as_int();
    case Kind::Float: return value.as_float();
    case Kind::Tensor: return to_json(call_primitive("tensor::tolist", value), depth);
    case Kind::Symbol: return value.as_symbol().cls ? to_json(value.as_symbol().payload, depth + 1) : Json(str(value));
    case Kind::Dict:
      for (const Table::Entry& entry : value.as_dict())
        members.emplace_back(str(entry.key), to_json(entry.value, depth + 1));
      return members;
    case Kind::Object:
      for (const auto& [name, item] : value.as_object().attributes)
        members.emplace_back(name, to_json(item, depth + 1));
      return members;
    case Kind::Tuple:
    case Kind::List:
    case Kind::Set: {
      Json::Array items;
      for (const Value& item : flat_items(value)) items.push_back(to_json(item, depth + 1));
      const ClassRef& cls = value.as_instance().cls;
      if (!cls || cls->fields.empty() || cls->fields.size() != items.size()) return items;
      for (const std::string& field : cls->fields) members.emplace_back(field, std::move(items[members.size()]));
      return members;
    }
    default: return str(value);
  }
}

}  // namespace

Value from_json(const Json& json, const Value& spec) {
  bool takes_tensor = false;
  for (const Form& form : forms_of(spec)) {
    takes_tensor |= form.kind == Kind::Tensor;
    if (form.kind == Kind::Tensor) continue;
    if (Value value = conform(plain_value(json, form), form.spec); matches_spec(value, form.spec)) return value;
  }
  const Value plain = plain_value(json, Form());
  const bool has_numbers = plain.is_real() || plain.is_sequence();
  return takes_tensor && has_numbers ? call_primitive("tensor::from_data", plain, Value(), Value(), Value(true))
                                     : plain;
}

Json to_json(const Value& value) { return to_json(value, 0); }

}  // namespace torchscribe
