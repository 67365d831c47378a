// Classes and attributes, and the specs by which a program tests what a value is.
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <algorithm>

#include "values/internal.h"
#include "values/spec.h"

namespace torchscribe {
namespace values {
namespace {

const ClassRef& class_of(const Value& value) {
  static const ClassRef none;
  if (value.is_instance()) return value.as_instance().cls;
  return value.is(Kind::Symbol) ? value.as_symbol().cls : none;
}

// "module.qualname" of the type of a value that has no Class.
std::string builtin_type(Kind kind) {
  switch (kind) {
    case Kind::None: return "builtins.NoneType";
    case Kind::Class: return "builtins.type";
    case Kind::Symbol:
    case Kind::Opaque: return "builtins.object";
    case Kind::Tensor:
    case Kind::Dtype:
    case Kind::Device:
    case Kind::Layout:
    case Kind::MemoryFormat: return concat("torch.", kind_name(kind));
    default: return concat("builtins.", kind_name(kind));
  }
}

bool is_instance_of(const Value& value, const Value& classes) {
  if (classes.is(Kind::Tuple)) {
    DepthGuard guard("in isinstance");
    return std::ranges::any_of(classes.as_tuple().items, [&](const Value& cls) { return is_instance_of(value, cls); });
  }
  std::string wanted = classes.as_class()->full_name();
  if (const ClassRef& cls = class_of(value)) return cls->derives_from(wanted);
  return wanted == builtin_type(value.kind()) || wanted == "builtins.object" ||
         (value.is_bool() && wanted == "builtins.int");
}

std::optional<size_t> field_index(const Value& value, std::string_view name) {
  if (!value.is(Kind::Tuple) || !class_of(value)) return std::nullopt;
  const std::vector<std::string>& fields = class_of(value)->fields;
  size_t index = std::ranges::find(fields, name) - fields.begin();
  if (index >= fields.size() || index >= value.as_tuple().items.size()) return std::nullopt;
  return index;
}

std::optional<Value> find_instance_attribute(const Value& value, std::string_view name) {
  if (std::optional<size_t> field = field_index(value, name)) return value.as_tuple().items[*field];
  if (const Value* found = value.as_instance().find_attribute(name)) return *found;
  return std::nullopt;
}

std::optional<Value> find_builtin_attribute(const Value& value, std::string_view name) {
  if (value.is(Kind::Slice)) {
    if (name == "start") return value.as_slice().start;
    if (name == "stop") return value.as_slice().stop;
    if (name == "step") return value.as_slice().step;
  } else if (value.is(Kind::Device)) {
    c10::Device device = value.as_device();
    if (name == "type") return c10::DeviceTypeName(device.type(), /*lower_case=*/true);
    if (name == "index") return device.has_index() ? Value(int64_t{device.index()}) : Value();
  } else if (value.is(Kind::Dtype)) {
    if (name == "is_floating_point") return c10::isFloatingType(value.as_dtype());
    if (name == "is_complex") return c10::isComplexType(value.as_dtype());
    if (name == "is_signed") return c10::isSignedType(value.as_dtype());
    if (name == "itemsize") return static_cast<int64_t>(c10::elementSize(value.as_dtype()));
  } else if (value.is_number()) {
    if (name == "real") return value.is_integral() ? Value(value.as_int()) : Value(value.as_complex().real());
    if (name == "imag") return value.is_integral() ? Value(0) : Value(value.as_complex().imag());
  } else if (value.is(Kind::Class)) {
    if (name == "__name__") return value.as_class()->name();
    if (name == "__qualname__") return value.as_class()->qualname;
    if (name == "__module__") return value.as_class()->module;
  } else if (has_base(value, "enum.Enum")) {
    if (name == "name" || name == "_name_") return value.as_symbol().name;
    if (name == "value" || name == "_value_") return value.as_symbol().payload;
  }
  return std::nullopt;
}

std::optional<Value> find_attribute(const Value& value, std::string_view name) {
  if (name == "__class__" && class_of(value)) return class_of(value);
  return value.is_instance() ? find_instance_attribute(value, name) : find_builtin_attribute(value, name);
}

[[noreturn]] void fail_no_attribute(const Value& value, const std::string& name) {
  fail(AttributeError, "'", type_name(value), "' object has no attribute '", name, "'");
}

Value get_attribute(Args args) {
  std::optional<Value> found = find_attribute(args[0], args[1].as_str());
  if (!found) fail_no_attribute(args[0], args[1].as_str());
  return std::move(*found);
}

Value set_attribute(Args args) {
  const std::string& name = args[1].as_str();
  if (!args[0].is_instance() || !class_of(args[0])) fail_no_attribute(args[0], name);
  if (field_index(args[0], name)) fail(AttributeError, "can't set attribute");
  args[0].as_instance().set_attribute(name, args[2]);
  return {};
}

Value delete_attribute(Args args) {
  const std::string& name = args[1].as_str();
  if (!args[0].is_instance() || !args[0].as_instance().erase_attribute(name)) fail_no_attribute(args[0], name);
  return {};
}

Value with_class(Args args) {
  const Value& source = args[0];
  ClassRef cls = args[1].is_none() ? nullptr : args[1].as_class();
  if (source.is(Kind::Tuple)) {
    if (same_class(cls, size_class())) return make_size(source.as_tuple().items);
    return Value::tuple(source.as_tuple().items, std::move(cls));
  }
  if (source.is(Kind::List)) return Value::list(source.as_list().items, std::move(cls));
  Value copy = source.is(Kind::Set) ? Value::set(std::move(cls)) : Value::dict(std::move(cls));
  for (const Table::Entry& entry : source.as_table()) copy.as_table().set(entry.key, entry.value);
  return copy;
}

bool matches(const Value& value, const Value& spec);

bool all_match(const std::vector<Value>& items, const Value& spec) {
  return std::ranges::all_of(items, [&](const Value& item) { return matches(item, spec); });
}

bool entries_match(const Table& table, const Value& key_spec, const Value* value_spec) {
  for (const Table::Entry& entry : table) {
    if (!matches(entry.key, key_spec) || (value_spec && !matches(entry.value, *value_spec))) return false;
  }
  return true;
}

bool attribute_matches(const Value& value, const Value& name_and_spec) {
  const std::vector<Value>& pair = name_and_spec.as_tuple().items;
  if (pair.size() < 2) fail(TypeError, "malformed attribute spec ", repr(name_and_spec));
  std::optional<Value> attribute = find_attribute(value, pair[0].as_str());
  return attribute && matches(*attribute, pair[1]);
}

bool is_given_constant(const Value& value, const Value& constant) {
  // Python's NaNs differ in sign from one source to the next.
  if (value.is_float() && constant.is_float() && !equal(value, value)) return !equal(constant, constant);
  return same_constant(value, constant);
}

bool matches_form(const Value& value, std::string_view form, std::span<const Value> parts) {
  if (form == "union") return std::ranges::any_of(parts, [&](const Value& spec) { return matches(value, spec); });
  if (form == "tuple") return value.is(Kind::Tuple) && std::ranges::equal(value.as_tuple().items, parts, matches);
  if (parts.size() == 1) {
    if (form == "is") return is_given_constant(value, parts[0]);
    if (form == "list") return value.is(Kind::List) && all_match(value.as_list().items, parts[0]);
    if (form == "tuple*") return value.is(Kind::Tuple) && all_match(value.as_tuple().items, parts[0]);
    if (form == "set") return value.is(Kind::Set) && entries_match(value.as_set(), parts[0], nullptr);
  }
  if (form == "dict" && parts.size() == 2) {
    return value.is(Kind::Dict) && entries_match(value.as_dict(), parts[0], &parts[1]);
  }
  if (form == "class" && parts.size() >= 2) {
    return same_class(class_of(value), parts[0].is_none() ? nullptr : parts[0].as_class()) &&
           matches(value, parts[1]) &&
           std::ranges::all_of(parts.subspan(2), [&](const Value& pair) { return attribute_matches(value, pair); });
  }
  fail(TypeError, "malformed spec '", form, "'");
}

// A spec is a kind's name, "Any", or a tuple of a form and its parts; docs/internals/primitives.md lists the forms.
bool matches(const Value& value, const Value& spec) {
  if (spec.is_str()) {
    const std::string& name = spec.as_str();
    if (name == kind_name(value.kind()) || name == "Any") return true;
    if (!parse_kind(name)) fail(TypeError, "malformed spec '", name, "'");
    return false;
  }
  std::span<const Value> parts = spec.as_tuple().items;
  if (parts.empty()) fail(TypeError, "malformed spec ()");
  DepthGuard guard("in a spec");
  return matches_form(value, parts[0].as_str(), parts.subspan(1));
}

Value which(Args args) {
  const std::vector<Value>& specs = args[1].as_tuple().items;
  for (int64_t i = 0; i < std::ssize(specs); ++i) {
    if (matches(args[0], specs[i])) return i;
  }
  return -1;
}

Value expect(Args args) {
  if (!matches(args[0], args[1])) fail_past_limit(TypeError, args[2].as_str(), ", got ", type_name(args[0]));
  return {};
}

constexpr Primitive kRows[] = {
    {"py::make_object", 1, 1, 1, kFresh, [](Args args) { return Value::object(args[0].as_class()); }},
    {"py::make_exception", 1, kVariadic, 1, kFresh | kAliasesInput,
     [](Args args) { return make_exception(args[0].as_class(), arguments_from(args, 1)); }},
    {"py::with_class", 2, 2, 1, kReadsAll | kFresh | kAliasesInput | kRaises, with_class},
    {"py::getattr", 2, 2, 1, kReadsContainers | kAliasesInput | kRaises, get_attribute},
    {"py::hasattr", 2, 2, 1, kReadsContainers,
     [](Args args) -> Value { return find_attribute(args[0], args[1].as_str()).has_value(); }},
    {"py::setattr", 3, 3, 0, kUpdatesContainer | kCapturesInput | kRaises, set_attribute},
    {"py::delattr", 2, 2, 0, kUpdatesContainer | kRaises, delete_attribute},
    {"py::isinstance", 2, 2, 1, kPure, [](Args args) -> Value { return is_instance_of(args[0], args[1]); }},
    {"py::type_name", 1, 1, 1, kPure, [](Args args) -> Value { return type_name(args[0]); }},
    {"py::which", 2, 2, 1, kReadsContainers, which},
    {"py::expect", 3, 3, 0, kReadsContainers | kRaises, expect},
};

}  // namespace

bool has_base(const Value& value, std::string_view base_full_name) {
  const ClassRef& cls = class_of(value);
  return cls && cls->derives_from(base_full_name);
}

const Value& unwrap_enum(const Value& value) {
  if (!value.is(Kind::Symbol)) return value;
  const Value& payload = value.as_symbol().payload;
  bool may_be_base = payload.is_number() || payload.is_str();
  return may_be_base && has_base(value, builtin_type(payload.kind())) ? payload : value;
}

Rows object_rows() { return kRows; }

}  // namespace values

bool matches_spec(const Value& value, const Value& spec) { return values::matches(value, spec); }

std::string type_name(const Value& value) {
  if (const ClassRef& cls = values::class_of(value)) return std::string(cls->name());
  if (value.is(Kind::Opaque)) return std::string(value.as_opaque().type_name());
  std::string full_name = values::builtin_type(value.kind());
  return full_name.substr(full_name.find('.') + 1);
}

}  // namespace torchscribe
