#include "archive/records.h"

#include <torchscribe/error.h>

#include <algorithm>

#include "archive/names.h"
#include "ir/module_tree.h"

namespace torchscribe {
namespace {

template <typename Enum>
Enum read_name(const Json& record, std::span<const std::string_view> names) {
  if (auto found = find_name<Enum>(record.string(), names)) return *found;
  throw ArchiveError("the word '" + record.string() + "' is unknown");
}

Json write_set(const std::set<std::string>& strings) { return Json::Array(strings.begin(), strings.end()); }

std::set<std::string> read_set(const Json* record) {
  const std::vector<std::string> strings = record ? record->strings() : std::vector<std::string>();
  return {strings.begin(), strings.end()};
}

Json write_method(const Method& method, ValueWriter& values) {
  Json::Array parameters;
  for (const Parameter& parameter : method.parameters) {
    Json::Object record{{"name", parameter.name}, {"passing", kPassingNames[static_cast<int>(parameter.passing)]}};
    if (parameter.default_value) record.emplace_back("default", values.write(*parameter.default_value));
    parameters.push_back(std::move(record));
  }
  Json::Object record{{"name", method.name}, {"function", method.function}, {"parameters", parameters}};
  Json::Array orders;
  for (const std::vector<std::string>& keys : method.key_orders) orders.push_back(Json::array_of(keys));
  if (!orders.empty()) record.emplace_back("key_orders", std::move(orders));
  return record;
}

Method read_method(const Json& record, ValueReader& values) {
  Method method{record["name"].string(), record["function"].string()};
  for (const Json& item : record["parameters"].array()) {
    method.parameters.push_back({item["name"].string(), read_name<Parameter::Passing>(item["passing"], kPassingNames)});
    if (const Json* value = item.find("default")) method.parameters.back().default_value = values.read(*value);
  }
  if (const Json* orders = record.find("key_orders")) {
    for (const Json& keys : orders->array()) method.key_orders.push_back(keys.strings());
  }
  return method;
}

Json write_module(const ModuleInfo& module) {
  Json::Object children, attributes;
  for (const ModuleInfo::Child& child : module.children) children.emplace_back(child.name, child.module);
  for (const auto& [name, role, slot] : module.attributes) {
    attributes.emplace_back(name, Json::Object{{"role", kRoleNames[static_cast<int>(role)]}, {"slot", slot}});
  }
  Json::Object record{{"class", module.class_name},
                      {"children", children},
                      {"attributes", attributes},
                      {"baked", Json::array_of(module.baked)},
                      {"version", module.state_version}};
  if (!module.customs.empty())
    record.emplace_back("customs", Json::Object(module.customs.begin(), module.customs.end()));
  return record;
}

ModuleInfo read_module(const Json& record, size_t module_count, size_t slot_count) {
  ModuleInfo module{.class_name = record["class"].string(), .baked = record["baked"].strings()};
  if (const Json* version = record.find("version")) module.state_version = version->integer();
  if (const Json* customs = record.find("customs")) {
    for (const auto& [purpose, code] : customs->object()) module.customs[purpose] = code.string();
  }
  for (const auto& [name, index] : record["children"].object()) {
    module.children.push_back({name, static_cast<int32_t>(index.index(module_count))});
  }
  for (const auto& [name, item] : record["attributes"].object()) {
    module.attributes.push_back({name, read_name<ModuleInfo::Role>(item["role"], kRoleNames),
                                 static_cast<int32_t>(item["slot"].index(slot_count))});
  }
  return module;
}

struct SlotName {
  std::string path;
  bool in_state_dict = false;
};

// The first path to each slot, in the order of state_dict().
std::vector<SlotName> name_slots(const Program& program) {
  std::vector<SlotName> names(program.slots.size());
  for (const auto& [path, role, slot] : list_attributes(program)) {
    const bool listed = role == ModuleInfo::Role::Parameter || role == ModuleInfo::Role::Buffer;
    if (!names[slot].in_state_dict) names[slot] = {path, listed};
  }
  return names;
}

Json write_slots(const Program& program, const std::vector<Slot>& slots, ValueWriter& values, TensorWriter& tensors) {
  const std::vector<SlotName> names = name_slots(program);
  Json::Array records;
  for (size_t i = 0; i < slots.size(); ++i) {
    try {
      records.push_back(Json::Object{{"value", values.write(slots[i].value)}, {"constant", slots[i].constant}});
    } catch (const ArchiveError& error) {
      throw ArchiveError((names[i].path.empty() ? "in its state, " : "in `" + names[i].path + "`, ") + error.what());
    }
  }
  // Only now is it known which element sizes view each storage.
  for (size_t i = 0; i < slots.size(); ++i) {
    if (names[i].in_state_dict && slots[i].value.is_tensor())
      tensors.offer_name(slots[i].value.as_tensor(), names[i].path);
  }
  return records;
}

}  // namespace

Json write_records(const Program& program, const std::vector<Slot>& slots, TensorWriter& tensors,
                   std::vector<safetensors::Entry>& entries) {
  ValueWriter values(tensors);
  Json::Array methods, modules;
  for (const Method& method : program.methods) methods.push_back(write_method(method, values));
  for (const ModuleInfo& module : program.modules) modules.push_back(write_module(module));
  Json slot_records = write_slots(program, slots, values, tensors);
  Json types = values.write(program.types);
  return Json::Object{{"methods", std::move(methods)},
                      {"modules", std::move(modules)},
                      {"slots", std::move(slot_records)},
                      {"frozen", program.is_frozen},
                      {"types", std::move(types)},
                      {"snapshot", write_set(program.snapshot)},
                      {"missing_attributes", write_set(program.missing_attributes)},
                      {"classes", values.class_table()},
                      {"tensors", tensors.tensor_table()},
                      {"storages", tensors.storage_table(entries)}};
}

void read_records(const Json& records, const safetensors::File& file, std::optional<c10::Device> device,
                  Program& program) {
  ValueReader values(records["classes"], read_tensors(file, records["storages"], records["tensors"], device));
  for (const Json& record : records["methods"].array()) program.methods.push_back(read_method(record, values));
  for (const Json& record : records["slots"].array()) {
    program.slots.push_back({values.read(record["value"]), record.flag("constant")});
  }
  program.is_frozen = records.flag("frozen") || std::ranges::any_of(program.slots, &Slot::constant);
  if (const Json* types = records.find("types")) program.types = values.read(*types);
  program.snapshot = read_set(records.find("snapshot"));
  program.missing_attributes = read_set(records.find("missing_attributes"));
  const Json::Array& modules = records["modules"].array();
  for (const Json& record : modules)
    program.modules.push_back(read_module(record, modules.size(), program.slots.size()));
}

}  // namespace torchscribe
