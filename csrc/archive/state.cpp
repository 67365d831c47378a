#include "archive/state.h"

#include <ATen/core/Generator.h>
#include <torchscribe/error.h>

#include <algorithm>
#include <charconv>

#include "archive/containers.h"
#include "runtime/generators.h"
#include "values/ivalue_conversion.h"

namespace torchscribe {
namespace {

constexpr std::string_view kGenerator = "Generator";

// A container takes two levels of JSON, and the records around the state take a few more.
constexpr int kMaxNesting = Json::kMaxDepth / 2 - 8;

// Hashing a key walks all of it, and tuples that share their parts can double that walk with every few bytes.
constexpr size_t kMaxKeyItems = 1000;

void check_key(const Value& key) {
  std::vector<const Value*> items = {&key};
  for (size_t next = 0; next < items.size(); ++next) {
    if (items[next]->is(Kind::Symbol)) items.push_back(&items[next]->as_symbol().payload);
    if (!items[next]->is(Kind::Tuple)) continue;
    for (const Value& item : items[next]->as_tuple().items) {
      if (items.size() > kMaxKeyItems)
        throw ArchiveError("a key has more than " + std::to_string(kMaxKeyItems) + " items");
      items.push_back(&item);
    }
  }
}

void check_keys(Kind kind, const std::vector<Value>& items) {
  if (kind != Kind::Dict && kind != Kind::Set) return;
  for (size_t index = 0; index < items.size(); index += kind == Kind::Dict ? 2 : 1) check_key(items[index]);
}

// The shortest text that reads back as the same number. JSON's own numbers have no infinity or NaN.
Json write_float(double number) {
  char text[32];
  return std::string(text, std::to_chars(text, text + sizeof text, number).ptr);
}

double read_float(const Json& record) {
  const std::string& text = record.string();
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) throw ArchiveError("'" + text + "' is not a number");
  return number;
}

}  // namespace

size_t ValueWriter::class_index(const ClassRef& cls) {
  const auto found = std::ranges::find_if(classes_, [&](const ClassRef& known) { return *known == *cls; });
  if (found != classes_.end()) return found - classes_.begin();
  classes_.push_back(cls);
  return classes_.size() - 1;
}

Json ValueWriter::class_table() const {
  Json::Array table;
  for (const ClassRef& cls : classes_) {
    table.push_back(Json::Object{{"module", cls->module},
                                 {"qualname", cls->qualname},
                                 {"mro", Json::array_of(cls->mro)},
                                 {"fields", Json::array_of(cls->fields)}});
  }
  return table;
}

ValueReader::ValueReader(const Json& class_table, std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {
  for (const Json& record : class_table.array()) {
    classes_.push_back(std::make_shared<const Class>(Class{record["module"].string(), record["qualname"].string(),
                                                           record["mro"].strings(), record["fields"].strings()}));
  }
}

Json ValueWriter::write(const Value& value, int depth) {
  if (depth > kMaxNesting) throw ArchiveError("containers nest more than " + std::to_string(kMaxNesting) + " deep");
  Json::Object record{{"kind", kind_name(value.kind())}};
  switch (value.kind()) {
    case Kind::None: return {};
    case Kind::Bool: return value.as_bool();
    case Kind::Int: return value.as_int();
    case Kind::Str: return value.as_str();
    case Kind::Ellipsis: break;
    case Kind::Float: record.emplace_back("value", write_float(value.as_float())); break;
    case Kind::Complex:
      record.emplace_back("real", write_float(value.as_complex().real()));
      record.emplace_back("imag", write_float(value.as_complex().imag()));
      break;
    case Kind::Dtype:
    case Kind::Layout:
    case Kind::MemoryFormat: record.emplace_back("name", torch_name(value)); break;
    case Kind::Device: record.emplace_back("name", value.as_device().str()); break;
    case Kind::Tensor: record.emplace_back("index", tensors_.add(value.as_tensor())); break;
    case Kind::Class: record.emplace_back("class", class_index(value.as_class())); break;
    case Kind::Slice:
      record.emplace_back("start", write(value.as_slice().start, depth + 1));
      record.emplace_back("stop", write(value.as_slice().stop, depth + 1));
      record.emplace_back("step", write(value.as_slice().step, depth + 1));
      break;
    case Kind::Symbol:
      record.emplace_back("name", value.as_symbol().name);
      if (value.as_symbol().cls) record.emplace_back("class", class_index(value.as_symbol().cls));
      record.emplace_back("value", write(value.as_symbol().payload, depth + 1));
      break;
    case Kind::Opaque:
      if (const std::optional<at::Generator> generator = unwrap_generator(value)) {
        if (const auto [found, is_new] = numbers_.emplace(value.identity(), numbers_.size()); !is_new) {
          return Json::Object{{"same_as", found->second}};
        }
        return Json::Object{{"kind", kGenerator},
                            {"device", generator->device().str()},
                            {"index", tensors_.add(generators::state(value).as_tensor())}};
      }
      if (is_native_object(value)) return write(Value(), depth);  // only ever a cache, which the next call fills again
      throw ArchiveError("a " + std::string(value.as_opaque().type_name()) + " exists only while the program runs");
    default: return write_instance(value, depth + 1);
  }
  return record;
}

Value ValueReader::read(const Json& record) {
  if (record.is_null()) return {};
  if (record.holds<bool>()) return record.boolean();
  if (record.holds<int64_t>()) return record.integer();
  if (record.holds<std::string>()) return record.string();
  if (const Json* number = record.find("same_as")) return instances_[number->index(instances_.size())];

  if (record["kind"].string() == kGenerator) {
    const Value generator = instances_.emplace_back(generators::make(c10::Device(record["device"].string())));
    generators::set_state(generator, tensors_[record["index"].index(tensors_.size())].cpu());
    return generator;
  }

  const Kind kind = parse_kind(record["kind"].string()).value_or(Kind::Opaque);
  switch (kind) {
    case Kind::Ellipsis: return Value::ellipsis();
    case Kind::Float: return read_float(record["value"]);
    case Kind::Complex: return std::complex<double>(read_float(record["real"]), read_float(record["imag"]));
    case Kind::Dtype:
    case Kind::Layout:
    case Kind::MemoryFormat: return read_torch_constant(record["name"], kind);
    case Kind::Device: return parse_device(record["name"].string());
    case Kind::Tensor: return tensors_[record["index"].index(tensors_.size())];
    case Kind::Class: return classes_[record["class"].index(classes_.size())];
    case Kind::Slice: {
      const Value start = read(record["start"]), stop = read(record["stop"]), step = read(record["step"]);
      return Value::slice(start, stop, step);
    }
    case Kind::Symbol: return Value::symbol(record["name"].string(), optional_class(record), read(record["value"]));
    case Kind::Tuple:
    case Kind::List:
    case Kind::Dict:
    case Kind::Set:
    case Kind::Object: return read_instance(kind, record);
    default: throw ArchiveError("a value has the unknown kind '" + record["kind"].string() + "'");
  }
}

Json ValueWriter::write_instance(const Value& value, int depth) {
  if (const auto [found, is_new] = numbers_.emplace(value.identity(), numbers_.size()); !is_new) {
    return Json::Object{{"same_as", found->second}};
  }
  const Instance& instance = value.as_instance();
  Json::Object record{{"kind", kind_name(value.kind())}};
  if (instance.cls) record.emplace_back("class", class_index(instance.cls));
  Json::Array items;
  const std::vector<Value> held = flat_items(value);
  check_keys(value.kind(), held);
  for (const Value& item : held) items.push_back(write(item, depth));
  record.emplace_back("items", std::move(items));
  Json::Object attributes;
  for (const auto& [name, attribute] : instance.attributes) attributes.emplace_back(name, write(attribute, depth));
  record.emplace_back("attributes", std::move(attributes));
  return record;
}

ClassRef ValueReader::optional_class(const Json& record) const {
  const Json* index = record.find("class");
  return index ? classes_[index->index(classes_.size())] : nullptr;
}

Value ValueReader::read_instance(Kind kind, const Json& record) {
  const ClassRef cls = optional_class(record);
  if (kind == Kind::Object && !cls) throw ArchiveError("an object has no class");
  // It is numbered before it is filled, since what it holds may refer to it.
  const Value value = instances_.emplace_back(make_empty(kind, cls));
  std::vector<Value> items;
  for (const Json& item : record["items"].array()) items.push_back(read(item));
  if (kind == Kind::Dict && items.size() % 2 != 0) throw ArchiveError("a dict has a key with no value");
  check_keys(kind, items);
  set_flat_items(value, std::move(items));
  for (const auto& [name, attribute] : record["attributes"].object()) {
    Value item = read(attribute);
    value.as_instance().attributes.emplace_back(name, std::move(item));
  }
  return value;
}

}  // namespace torchscribe
