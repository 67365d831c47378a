// repr() and str().
#include <c10/core/Device.h>

#include <algorithm>

#include "values/host.h"
#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe {
using namespace values;
namespace {

std::string escape_code(char32_t code) {
  auto [letter, width] = code < 0x100 ? std::pair{'x', 2} : code < 0x10000 ? std::pair{'u', 4} : std::pair{'U', 8};
  std::string digits = format_digits(code, 'x');
  return concat('\\', letter, std::string(width - digits.size(), '0'), digits);
}

std::string quote(const std::string& text) {
  char32_t mark = text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::u32string quoted(1, mark);
  for (char32_t code : unicode::decode(text)) {
    if (code == mark || code == '\\') {
      quoted += {'\\', code};
    } else if (code == '\n' || code == '\r' || code == '\t') {
      quoted += code == '\n' ? U"\\n" : code == '\r' ? U"\\r" : U"\\t";
    } else if (unicode::has(code, unicode::kPrintable)) {
      quoted += code;
    } else {
      quoted += unicode::decode(escape_code(code));
    }
  }
  return unicode::encode(quoted + mark);
}

std::string device_repr(c10::Device device) {
  std::string index = device.has_index() ? concat(", index=", int64_t{device.index()}) : "";
  return concat("device(type='", c10::DeviceTypeName(device.type(), /*lower_case=*/true), "'", index, ")");
}

std::string class_repr(const Class& cls) {
  return concat("<class '", cls.module == "builtins" ? cls.qualname : cls.full_name(), "'>");
}

const std::vector<Value>& exception_arguments(const Value& exception) {
  static const std::vector<Value> none;
  const Value* args = exception.as_object().find_attribute("args");
  return args && args->is(Kind::Tuple) ? args->as_tuple().items : none;
}

std::string join(const auto& items, std::string_view separator, auto print) {
  std::string text;
  std::string_view before;
  for (const auto& item : items) text.append(std::exchange(before, separator)).append(print(item));
  return text;
}

// Remembers the containers that it is inside, and prints "..." for one that holds itself.
class Printer {
 public:
  std::string operator()(const Value& value) {
    switch (value.kind()) {
      case Kind::None: return "None";
      case Kind::Bool: return value.as_bool() ? "True" : "False";
      case Kind::Int: return std::to_string(value.as_int());
      case Kind::Float:
        return (is_negative(value.as_float()) ? "-" : "") + format_magnitude(value.as_float(), {.mark_as_float = true});
      case Kind::Complex: return format_value(value, "");
      case Kind::Str: return quote(value.as_str());
      case Kind::Ellipsis: return "Ellipsis";
      case Kind::Dtype:
      case Kind::Layout:
      case Kind::MemoryFormat: return concat("torch.", torch_name(value));
      case Kind::Device: return device_repr(value.as_device());
      case Kind::Tensor: return tensor_text(value.as_tensor());
      case Kind::Class: return class_repr(*value.as_class());
      case Kind::Opaque: return concat("<", type_name(value), ">");
      default: return nested(value);
    }
  }

 private:
  std::string nested(const Value& value) {
    if (std::ranges::count(open_, value.identity()) > 0) {
      return value.is(Kind::List) ? "[...]" : value.is(Kind::Tuple) ? "(...)" : value.is_table() ? "{...}" : "...";
    }
    DepthGuard guard("while getting the repr of an object");
    open_.push_back(value.identity());
    std::string text = contents(value);
    open_.pop_back();
    return text;
  }

  std::string contents(const Value& value) {
    switch (value.kind()) {
      case Kind::Slice: {
        const Slice& slice = value.as_slice();
        return concat("slice(", items({slice.start, slice.stop, slice.step}), ")");
      }
      case Kind::Symbol: {
        const Symbol& symbol = value.as_symbol();
        if (!symbol.cls) return concat("<", symbol.name, ">");
        return concat("<", symbol.cls->name(), ".", symbol.name, ": ", (*this)(symbol.payload), ">");
      }
      case Kind::Tuple: return tuple(value.as_tuple());
      case Kind::List: return concat("[", items(value.as_list().items), "]");
      case Kind::Dict:
      case Kind::Set: return table(value);
      default: return object(value);
    }
  }

  std::string items(const std::vector<Value>& values) { return join(values, ", ", std::ref(*this)); }

  std::string tuple(const Sequence& tuple) {
    if (same_class(tuple.cls, size_class())) return concat("torch.Size([", items(tuple.items), "])");
    if (!tuple.cls || tuple.items.empty() || tuple.cls->fields.size() != tuple.items.size()) {
      return concat("(", items(tuple.items), tuple.items.size() == 1 ? ",)" : ")");
    }
    auto name = tuple.cls->fields.begin();
    auto field = [&](const Value& item) { return concat(*name++, "=", (*this)(item)); };
    if (tuple.cls->module == "torch.return_types") {
      return concat(tuple.cls->full_name(), "(\n", join(tuple.items, ",\n", field), ")");
    }
    return concat(tuple.cls->name(), "(", join(tuple.items, ", ", field), ")");
  }

  std::string table(const Value& value) {
    const Table& table = value.as_table();
    bool is_set = value.is(Kind::Set);
    bool is_for_python = is_set && !table.cls && Host::installed();
    for (const Table::Entry& entry : table) is_for_python &= !entry.key.is(Kind::Object);
    if (is_for_python) {
      return Host::installed()->serve("text", {value}).as_str();  // its order is CPython's own
    }
    std::string entries = join(table, ", ", [&](const Table::Entry& entry) {
      return is_set ? (*this)(entry.key) : concat((*this)(entry.key), ": ", (*this)(entry.value));
    });
    bool is_named = is_set ? table.cls || table.empty() : has_base(value, "collections.OrderedDict");
    if (!is_named) return concat("{", entries, "}");
    return table.empty() ? concat(type_name(value), "()") : concat(type_name(value), "({", entries, "})");
  }

  // The class's own __repr__ is not at hand, so every object prints as a dataclass does.
  std::string object(const Value& value) {
    if (is_exception(value)) return concat(type_name(value), "(", items(exception_arguments(value)), ")");
    auto attribute = [&](const auto& named) { return concat(named.first, "=", (*this)(named.second)); };
    return concat(value.as_object().cls->qualname, "(", join(value.as_object().attributes, ", ", attribute), ")");
  }

  std::vector<const void*> open_;
};

std::string exception_text(const Value& exception) {
  DepthGuard guard("while getting the str of an object");
  const std::vector<Value>& args = exception_arguments(exception);
  if (args.size() != 1) return args.empty() ? "" : repr(Value::tuple(args));
  return has_base(exception, "builtins.KeyError") ? repr(args[0]) : str(args[0]);
}

}  // namespace

std::string repr(const Value& value) { return Printer()(value); }

std::string str(const Value& value) {
  if (value.is_str()) return value.as_str();
  if (value.is(Kind::Device)) return value.as_device().str();
  if (is_exception(value)) return exception_text(value);
  if (prints_as_value(value)) return str(unwrap_enum(value));
  if (has_base(value, "enum.Enum")) return concat(type_name(value), ".", value.as_symbol().name);
  return repr(value);
}

bool values::prints_as_value(const Value& enum_member) {
  return has_base(enum_member, "enum.ReprEnum") && &unwrap_enum(enum_member) != &enum_member;
}

std::string values::ascii_repr(const Value& value) {
  std::string text;
  for (char32_t code : unicode::decode(repr(value))) {
    text += code < 0x80 ? std::string(1, static_cast<char>(code)) : escape_code(code);
  }
  return text;
}

}  // namespace torchscribe
