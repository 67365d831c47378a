#include "api/conform.h"

#include <c10/core/Layout.h>
#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>

#include <algorithm>
#include <span>
#include <unordered_map>

#include "archive/containers.h"
#include "values/error.h"
#include "values/spec.h"

namespace torchscribe {
namespace {

// A file may hold any constant in the place of a spec.
const std::vector<Value>& parts_of(const Value& spec, size_t least) {
  if (spec.as_tuple().items.size() < least) raise_error(ErrorKind::TypeError, "malformed spec " + repr(spec));
  return spec.as_tuple().items;
}

void describe(const Value& spec, Form& form) {
  if (spec.is_str()) {
    form.kind = parse_kind(spec.as_str());
    return;
  }
  const std::string& name = parts_of(spec, 1)[0].as_str();
  if (name == "class") {
    const std::vector<Value>& parts = parts_of(spec, 3);
    if (!parts[1].is_none()) form.cls = parts[1].as_class();
    describe(parts[2], form);
    for (const Value& pair : std::span(parts).subspan(3)) {
      form.attributes.emplace_back(parts_of(pair, 2)[0].as_str(), parts_of(pair, 2)[1]);
      if (const std::vector<Value>& all = pair.as_tuple().items; all.size() == 4) {
        form.defaults[all[0].as_str()] = {all[2].as_str(), all[3]};
      }
    }
  } else if (name == "is") {
    form.constant = parts_of(spec, 2)[1];
    form.kind = form.constant->kind();
  } else if (name == "tuple") {
    form.kind = Kind::Tuple;
    form.items.emplace(spec.as_tuple().items.begin() + 1, spec.as_tuple().items.end());
  } else {
    form.kind = name == "tuple*" ? Kind::Tuple : parse_kind(name);
    if (form.kind == Kind::Dict) form.key = parts_of(spec, 3)[1];
    form.item = parts_of(spec, 2).back();
  }
}

// The first spec that each variable is checked against.
std::unordered_map<VarId, Value> checked_variables(const Function& function) {
  std::unordered_map<VarId, Value> specs;
  for (const Node& node : function.nodes()) {
    if (node.op->name == "py::expect" && node.inputs[0].is_var() && node.inputs[1].is_constant()) {
      specs.emplace(node.inputs[0].var(), node.inputs[1].constant());
    }
  }
  return specs;
}

template <typename Enumeration>
Value to_torch_constant(const Value& value) {
  if (value.is_str()) return parse_torch_constant(value.as_str()).value_or(value);
  const bool known =
      value.is_int() && value.as_int() >= 0 && value.as_int() < static_cast<int>(Enumeration::NumOptions);
  return known ? Value(static_cast<Enumeration>(value.as_int())) : value;
}

Value to_collection(const Value& sequence, const Form& form) {
  std::vector<Value> items;
  for (const Value& item : sequence.as_sequence().items) items.push_back(conform(item, form.item_at(items.size())));
  Value collection = make_empty(*form.kind, form.cls);
  set_flat_items(collection, std::move(items));
  return collection;
}

// Without a default it is None, unless it can have one value only.
Value left_out(const std::string& name, const Value& spec, const Form& form) {
  const auto found = form.defaults.find(name);
  if (found == form.defaults.end()) {
    const std::vector<Form> forms = forms_of(spec);
    return forms.size() == 1 ? forms[0].constant.value_or(Value()) : Value();
  }
  const auto& [how, value] = found->second;
  if (how == "is") return value;
  if (how == "new") return conform(value.as_str() == "list" ? Value::list() : Value::dict(), spec);
  raise_error(ErrorKind::TypeError, "`" + name + "` has to be given, since only Python can make its default");
}

Value to_record(const Value& dict, const Form& form) {
  Value record = make_empty(*form.kind, form.cls);
  for (const Table::Entry& entry : dict.as_dict()) {
    if (form.kind == Kind::Dict) {
      record.as_dict().set(conform(entry.key, form.key), conform(entry.value, form.item));
    } else if (entry.key.is_str()) {
      record.as_object().set_attribute(entry.key.as_str(), entry.value);
    }
  }
  for (const auto& [name, spec] : form.attributes) {
    const Value* given = dict.as_dict().find(name);
    record.as_instance().set_attribute(name, given ? conform(*given, spec) : left_out(name, spec, form));
  }
  return record;
}

Value convert(const Value& value, const Form& form) {
  switch (form.kind.value_or(Kind::None)) {
    case Kind::Dtype: return to_torch_constant<c10::ScalarType>(value);
    case Kind::Layout: return to_torch_constant<c10::Layout>(value);
    case Kind::MemoryFormat: return to_torch_constant<c10::MemoryFormat>(value);
    case Kind::Device: return value.is_str() ? parse_device(value.as_str()) : value;
    case Kind::Symbol: {
      const Symbol* member = form.constant ? &form.constant->as_symbol() : nullptr;
      return member && member->cls && same_constant(member->payload, value) ? *form.constant : value;
    }
    case Kind::Tuple:
    case Kind::List:
    case Kind::Set: return value.is_sequence() ? to_collection(value, form) : value;
    case Kind::Dict: return value.is(Kind::Dict) ? to_record(value, form) : value;
    case Kind::Object: return value.is(Kind::Dict) && form.cls ? to_record(value, form) : value;
    default: return value;
  }
}

}  // namespace

Value Form::attribute(std::string_view name) const {
  const auto found = std::ranges::find(attributes, name, &std::pair<std::string, Value>::first);
  return found == attributes.end() ? Value("Any") : found->second;
}

std::vector<Form> forms_of(const Value& spec) {
  std::vector<Form> forms;
  if (spec.is_str() || parts_of(spec, 1)[0].as_str() != "union") {
    describe(spec, forms.emplace_back(Form{spec}));
    return forms;
  }
  for (const Value& part : std::span(spec.as_tuple().items).subspan(1)) {
    std::ranges::move(forms_of(part), std::back_inserter(forms));
  }
  return forms;
}

std::vector<Value> parameter_specs(const Program& program, const Method& method) {
  const Function& function = *program.find_function(method.function);
  const std::unordered_map<VarId, Value> checked = checked_variables(function);
  std::vector<Value> specs;
  for (VarId parameter : function.parameters()) {
    specs.push_back(checked.contains(parameter) ? checked.at(parameter) : Value("Any"));
  }
  return specs;
}

Value slot_spec(const Program& program, int64_t slot) {
  for (const Function& function : program.functions) {
    const std::unordered_map<VarId, Value> checked = checked_variables(function);
    for (const Node& node : function.nodes()) {
      const bool reads = node.op->intrinsic == Intrinsic::StateGet && node.inputs[0].constant().as_int() == slot;
      if (reads && checked.contains(node.outputs[0])) return checked.at(node.outputs[0]);
    }
  }
  return "Any";
}

Value conform(const Value& value, const Value& spec) {
  if (value.is_tensor() || matches_spec(value, spec)) return value;
  for (const Form& form : forms_of(spec)) {
    if (Value converted = convert(value, form); matches_spec(converted, form.spec)) return converted;
  }
  return value;
}

}  // namespace torchscribe
