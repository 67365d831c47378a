#include "values/ivalue_conversion.h"

#define AT_PER_OPERATOR_HEADERS
#include <ATen/ScalarOps.h>
#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <algorithm>

#include "values/internal.h"

namespace torchscribe {
using namespace values;
using c10::IValue;
using c10::TypeKind;

struct ArgumentConverter::Plan {
  IValue (*convert)(const Plan& plan, const Value& value);
  bool takes_tensor = false;
  std::string subject;        // "aten::add(): argument 'other'"
  std::string expected;       // the schema's type
  std::vector<Plan> parts;    // for the types inside an optional, a list or a tuple
  c10::TypePtr element_type;  // of a list, as the dispatcher boxes it, or the class of a native object
  int64_t repeats = 0;        // the N of int[N]
};

namespace {

using Plan = ArgumentConverter::Plan;

struct GeneratorHandle final : Opaque {
  explicit GeneratorHandle(at::Generator generator) : generator(std::move(generator)) {}
  std::string_view type_name() const override { return "Generator"; }
  at::Generator generator;
};

struct NativeObject final : Opaque {
  explicit NativeObject(IValue object) : object(std::move(object)) {}
  std::string_view type_name() const override { return "ScriptObject"; }
  IValue object;
};

[[noreturn]] void fail_mismatch(const Plan& plan, const Value& value) {
  fail(TypeError, plan.subject, " must be ", plan.expected, ", not ", type_name(value));
}

// The number that a value stands for. A tensor that requires grad is refused, or its gradient would be lost.
Value number_in(const Plan& plan, const Value& value) {
  if (value.is_tensor() && value.as_tensor().numel() == 1 && !value.as_tensor().requires_grad()) {
    return sole_element(value.as_tensor());
  }
  if (!unwrap_enum(value).is_number()) fail_mismatch(plan, value);
  return unwrap_enum(value);
}

IValue tensor_argument(const Plan& plan, const Value& value) {
  if (value.is_tensor()) return value.as_tensor();
  c10::Scalar scalar = to_scalar(number_in(plan, value));
  at::Tensor wrapped = at::detail::scalar_tensor_static(scalar, scalar.type(), at::kCPU);
  // Type promotion ranks a Python number below a tensor of no dimensions.
  wrapped.unsafeGetTensorImpl()->set_wrapped_number(true);
  return wrapped;
}

IValue int_argument(const Plan& plan, const Value& value) {
  if (value.is_int()) return value.as_int();
  Value number = number_in(plan, value);
  if (!number.is_integral()) fail_mismatch(plan, value);
  return number.as_int();
}

IValue float_argument(const Plan& plan, const Value& value) {
  if (value.is_float()) return value.as_float();
  Value number = number_in(plan, value);
  if (!number.is_real()) fail_mismatch(plan, value);
  return number.as_float();
}

IValue bool_argument(const Plan& plan, const Value& value) {
  if (value.is_bool()) return value.as_bool();
  Value number = number_in(plan, value);
  if (!number.is_bool()) fail_mismatch(plan, value);
  return number.as_bool();
}

IValue scalar_argument(const Plan& plan, const Value& value) {
  if (value.is_int()) return value.as_int();
  if (value.is_float()) return value.as_float();
  return to_scalar(number_in(plan, value));
}

IValue complex_argument(const Plan& plan, const Value& value) {
  return c10::complex<double>(number_in(plan, value).as_complex());
}

IValue string_argument(const Plan& plan, const Value& value) {
  if (!unwrap_enum(value).is_str()) fail_mismatch(plan, value);
  return unwrap_enum(value).as_str();
}

IValue device_argument(const Plan& plan, const Value& value) {
  if (!value.is(Kind::Device) && !unwrap_enum(value).is_str() && !value.is_int()) fail_mismatch(plan, value);
  return to_device(value);
}

IValue dtype_argument(const Plan& plan, const Value& value) {
  if (!value.is(Kind::Dtype) && !value.is(Kind::Class)) fail_mismatch(plan, value);
  return to_dtype(value);
}

// The dispatcher boxes layouts and memory formats as their numbers.
template <Kind kKind>
IValue enumeration_argument(const Plan& plan, const Value& value) {
  if (!value.is(kKind)) fail_mismatch(plan, value);
  return value.bits();
}

IValue generator_argument(const Plan& plan, const Value& value) {
  std::optional<at::Generator> generator = unwrap_generator(value);
  if (!generator) fail_mismatch(plan, value);
  return std::move(*generator);
}

IValue native_object_argument(const Plan& plan, const Value& value) {
  const auto* held = is_native_object(value) ? &value.as_opaque<NativeObject>().object : nullptr;
  if (!held || !held->type()->isSubtypeOf(*plan.element_type)) fail_mismatch(plan, value);
  return *held;
}

IValue convert_part(const Plan& plan, size_t index, const Value& value) {
  return plan.parts[index].convert(plan.parts[index], value);
}

IValue nullable_argument(const Plan& plan, const Value& value) {
  return value.is_none() ? IValue() : convert_part(plan, 0, value);
}

IValue list_argument(const Plan& plan, const Value& value) {
  c10::impl::GenericList list(plan.element_type);
  if (value.is_sequence()) {
    list.reserve(value.as_sequence().items.size());
    for (const Value& item : value.as_sequence().items) list.push_back(convert_part(plan, 0, item));
  } else if (plan.repeats > 0) {
    list.resize(plan.repeats, convert_part(plan, 0, value));
  } else {
    fail_mismatch(plan, value);
  }
  return list;
}

IValue tuple_argument(const Plan& plan, const Value& value) {
  if (!value.is_sequence() || value.as_sequence().items.size() != plan.parts.size()) fail_mismatch(plan, value);
  std::vector<IValue> items;
  for (const Value& item : value.as_sequence().items) items.push_back(convert_part(plan, items.size(), item));
  return c10::ivalue::Tuple::create(std::move(items));
}

IValue unsupported_argument(const Plan& plan, const Value&) {
  fail_past_limit(NotImplementedError, plan.subject, " has type ", plan.expected,
                  ", which a compiled program cannot pass");
}

auto converter_for(TypeKind kind) -> decltype(Plan::convert) {
  switch (kind) {
    case TypeKind::TensorType: return tensor_argument;
    case TypeKind::IntType:
    case TypeKind::SymIntType: return int_argument;
    case TypeKind::FloatType:
    case TypeKind::SymFloatType: return float_argument;
    case TypeKind::BoolType:
    case TypeKind::SymBoolType: return bool_argument;
    case TypeKind::NumberType: return scalar_argument;
    case TypeKind::ComplexType: return complex_argument;
    case TypeKind::StringType: return string_argument;
    case TypeKind::DeviceObjType: return device_argument;
    case TypeKind::ScalarTypeType: return dtype_argument;
    case TypeKind::LayoutType: return enumeration_argument<Kind::Layout>;
    case TypeKind::MemoryFormatType: return enumeration_argument<Kind::MemoryFormat>;
    case TypeKind::GeneratorType: return generator_argument;
    case TypeKind::ClassType: return native_object_argument;
    case TypeKind::OptionalType: return nullable_argument;
    case TypeKind::ListType: return list_argument;
    case TypeKind::TupleType: return tuple_argument;
    case TypeKind::AnyType: return [](const Plan&, const Value& value) { return to_ivalue(value); };
    default: return unsupported_argument;
  }
}

// `real` tells a dtype or a SymInt from an int; `boxed` is the same type as an IValue carries it.
Plan make_plan(const c10::TypePtr& real, const c10::TypePtr& boxed, const Plan& argument) {
  Plan plan{converter_for(real->kind()), real->kind() == TypeKind::TensorType, argument.subject, argument.expected};
  if (real->kind() == TypeKind::OptionalType) {
    plan.parts.push_back(make_plan(real->containedType(0), boxed->containedType(0), argument));
    plan.takes_tensor = plan.parts[0].takes_tensor;
  } else if (real->kind() == TypeKind::ListType || real->kind() == TypeKind::TupleType) {
    for (size_t i = 0; i < real->containedTypeSize(); ++i) {
      plan.parts.push_back(make_plan(real->containedType(i), boxed->containedType(i), argument));
    }
  }
  if (real->kind() == TypeKind::ClassType) plan.element_type = boxed;
  if (real->kind() == TypeKind::ListType) {
    plan.element_type = boxed->containedType(0);
    plan.repeats = argument.repeats;
  }
  return plan;
}

// An operator's lists become tuples; a caller's stay lists.
Value convert_ivalue(const IValue& value, bool keep_lists) {
  if (value.isTensor()) return value.toTensor();
  if (value.isNone()) return {};
  if (value.isScalar()) return from_scalar(value.toScalar());
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice();
  if (value.isGenerator()) return wrap_generator(value.toGenerator());
  if (value.isCustomClass() && !keep_lists) return Value::opaque<NativeObject>(value);
  DepthGuard guard("while converting a value");
  if (value.isTuple() || value.isList()) {
    std::vector<Value> items;
    for (const IValue& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef()) {
      items.push_back(convert_ivalue(item, keep_lists));
    }
    return value.isList() && keep_lists ? Value::list(std::move(items)) : Value::tuple(std::move(items));
  }
  if (!value.isGenericDict())
    fail_past_limit(TypeError, "a compiled program cannot hold an IValue of kind ", value.tagKind());
  Value dict = Value::dict();
  for (const auto& entry : value.toGenericDict()) {
    dict.as_dict().set(convert_ivalue(entry.key(), keep_lists), convert_ivalue(entry.value(), keep_lists));
  }
  return dict;
}

Value plain_result(IValue&& result) {
  return result.isTensor() ? Value(std::move(result).toTensor()) : convert_ivalue(result, /*keep_lists=*/false);
}

// Also for an optional or a list of the enumeration.
template <class Enumeration>
Value enumeration_result(IValue&& result) {
  if (result.isNone()) return {};
  if (result.isInt()) return static_cast<Enumeration>(result.toInt());
  std::vector<Value> items;
  for (IValue item : result.toListRef()) items.push_back(enumeration_result<Enumeration>(std::move(item)));
  return Value::tuple(std::move(items));
}

Value qscheme_result(IValue&& result) { return Value::symbol("torch:" + c10::toString(result.toQScheme())); }

// A list of one simple type is typed, so that toTensorVector() and the like accept it.
c10::TypePtr common_type(const std::vector<IValue>& items) {
  auto all = [&](bool (IValue::*test)() const) { return !items.empty() && std::ranges::all_of(items, test); };
  if (all(&IValue::isTensor)) return c10::TensorType::get();
  if (all(&IValue::isInt)) return c10::IntType::get();
  if (all(&IValue::isDouble)) return c10::FloatType::get();
  if (all(&IValue::isBool)) return c10::BoolType::get();
  if (all(&IValue::isString)) return c10::StringType::get();
  return c10::AnyType::get();
}

std::vector<IValue> ivalues_of(const Value& container) {
  std::vector<IValue> items;
  for (const Value& item : items_of(container)) items.push_back(to_ivalue(item));
  return items;
}

IValue list_ivalue(std::vector<IValue> items) {
  c10::impl::GenericList list(common_type(items));
  for (IValue& item : items) list.push_back(std::move(item));
  return list;
}

IValue dict_ivalue(const Value& source) {
  std::vector<IValue> keys;
  std::vector<IValue> items;
  if (source.is(Kind::Object)) {
    for (const auto& [name, attribute] : source.as_object().attributes) {
      keys.emplace_back(name);
      items.push_back(to_ivalue(attribute));
    }
  } else {
    for (const Table::Entry& entry : source.as_dict()) {
      keys.push_back(to_ivalue(entry.key));
      items.push_back(to_ivalue(entry.value));
      if (!keys.back().isScalar() && !keys.back().isString() && !keys.back().isTensor() && !keys.back().isDevice()) {
        fail(TypeError, "a dict key of type ", type_name(entry.key), " cannot be passed to C++");
      }
    }
  }
  c10::impl::GenericDict dict(common_type(keys), common_type(items));
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!dict.insert(keys[i], items[i]).second) fail(TypeError, "two keys of a dict are the same IValue");
  }
  return dict;
}

}  // namespace

ArgumentConverter::ArgumentConverter(const c10::FunctionSchema& schema, size_t index) {
  const c10::Argument& argument = schema.arguments().at(index);
  Plan whole{.subject = concat(schema.name(), "(): argument '", argument.name(), "'"),
             .expected = argument.real_type()->str(),
             .repeats = argument.N().value_or(0)};
  plan_ = std::make_shared<Plan>(make_plan(argument.real_type(), argument.type(), whole));
}

IValue ArgumentConverter::operator()(const Value& value) const { return plan_->convert(*plan_, value); }

IValue ArgumentConverter::operator()(Value&& value) const {
  if (plan_->takes_tensor && value.is_tensor()) return std::move(value).take_tensor();
  return plan_->convert(*plan_, value);
}

ResultConverter result_converter(const c10::Argument& result) {
  c10::TypePtr type = result.real_type();
  while (type->kind() == TypeKind::OptionalType || type->kind() == TypeKind::ListType) type = type->containedType(0);
  switch (type->kind()) {
    case TypeKind::ScalarTypeType: return enumeration_result<c10::ScalarType>;
    case TypeKind::LayoutType: return enumeration_result<c10::Layout>;
    case TypeKind::MemoryFormatType: return enumeration_result<c10::MemoryFormat>;
    case TypeKind::QSchemeType: return qscheme_result;
    default: return plain_result;
  }
}

std::optional<Value> default_value(const c10::Argument& argument) {
  if (!argument.default_value()) return std::nullopt;
  IValue boxed = *argument.default_value();
  // Some schemas spell a bool as 0 or 1.
  if (boxed.isInt() && argument.type()->kind() == TypeKind::BoolType) return Value(boxed.toInt() != 0);
  return result_converter(argument)(std::move(boxed));
}

Value from_ivalue(const IValue& value) { return convert_ivalue(value, /*keep_lists=*/true); }

IValue to_ivalue(const Value& value) {
  if (value.is_tensor()) return value.as_tensor();
  if (value.is_number()) return to_scalar(value);
  DepthGuard guard("while converting a value");
  switch (value.kind()) {
    case Kind::None: return {};
    case Kind::Str: return value.as_str();
    case Kind::Device: return value.as_device();
    case Kind::Dtype:
    case Kind::Layout:
    case Kind::MemoryFormat: return value.bits();
    case Kind::Tuple: return c10::ivalue::Tuple::create(ivalues_of(value));
    case Kind::List:
    case Kind::Set: return list_ivalue(ivalues_of(value));
    case Kind::Dict:
    case Kind::Object: return dict_ivalue(value);
    default: break;
  }
  if (has_base(value, "enum.Enum")) return to_ivalue(value.as_symbol().payload);
  if (std::optional<at::Generator> generator = unwrap_generator(value)) return std::move(*generator);
  fail(TypeError, "a value of type ", type_name(value), " cannot be passed to C++");
}

bool is_native_object(const Value& value) {
  return value.is(Kind::Opaque) && dynamic_cast<NativeObject*>(&value.as_opaque());
}

Value wrap_generator(const at::Generator& generator) { return Value::opaque<GeneratorHandle>(generator); }

std::optional<at::Generator> unwrap_generator(const Value& value) {
  auto* handle = value.is(Kind::Opaque) ? dynamic_cast<GeneratorHandle*>(&value.as_opaque()) : nullptr;
  return handle ? std::optional(handle->generator) : std::nullopt;
}

}  // namespace torchscribe
