#include <charconv>
#include <cmath>
#include <map>
#include <tuple>
#include <unordered_map>

#include "ir/syntax.h"
#include "ir/text.h"

namespace torchscribe {
namespace {

std::string quote(std::string_view text) {
  std::string out = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20 || c == 0x7f) {
      out += {'\\', 'x', "01234567"[c >> 4], "0123456789abcdef"[c & 15]};
    } else {
      out += c;
    }
  }
  return out + '"';
}

std::string float_text(double number) {
  char buffer[32];
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), number).ptr);
  return std::isfinite(number) && text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string joined(const auto& items, auto&& print) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : ", ") + print(item);
  return out;
}

std::string describe(const Layer& layer) {
  const std::string text = " kernel(" + std::string(layer.name()) + ")";
  if (!layer.weights) return text;
  const bool in_panels = layer.weights->layout == WeightFormat::Layout::Panels;
  return text + " weights(" + kBlockLayouts[static_cast<int>(layer.weights->precision)].name +
         (in_panels ? " panels)" : " filters)");
}

// Hands out distinct names: a hint as it is, then with a suffix, and a number where there is no hint.
class Names {
 public:
  std::string make(std::string_view hint) {
    if (hint.empty()) return std::to_string(unnamed_++);
    std::string name = is_digit(hint[0]) ? "_" : "";
    for (char c : hint) name += is_name_character(c) ? c : '_';
    int earlier = taken_[name]++;
    return earlier ? name + "." + std::to_string(earlier) : name;
  }

 private:
  std::unordered_map<std::string, int> taken_;
  int unnamed_ = 0;
};

// Classes are long to spell, so each is declared once and then goes by a label.
class ConstantPrinter {
 public:
  const std::string& declarations() const { return declarations_; }

  std::string operator()(const Value& value) {
    switch (value.kind()) {
      case Kind::None: return "None";
      case Kind::Bool: return value.as_bool() ? "True" : "False";
      case Kind::Int: return std::to_string(value.as_int());
      case Kind::Float: return float_text(value.as_float());
      case Kind::Complex:
        return "complex(" + float_text(value.as_complex().real()) + ", " + float_text(value.as_complex().imag()) + ")";
      case Kind::Str: return quote(value.as_str());
      case Kind::Ellipsis: return "Ellipsis";
      case Kind::Dtype:
      case Kind::Layout:
      case Kind::MemoryFormat: return "torch." + std::string(torch_name(value));
      case Kind::Device: return "device(" + quote(value.as_device().str()) + ")";
      case Kind::Slice: {
        const Slice& slice = value.as_slice();
        return "slice(" + joined(std::vector{slice.start, slice.stop, slice.step}, *this) + ")";
      }
      case Kind::Class: return label(*value.as_class());
      case Kind::Symbol: return symbol(value.as_symbol());
      case Kind::Tuple: return tuple(value.as_tuple());
      default: throw IrError("this " + type_name(value) + " has no text form");
    }
  }

 private:
  std::string symbol(const Symbol& symbol) {
    std::string text = "symbol(" + quote(symbol.name);
    if (symbol.cls) {
      text += ", " + label(*symbol.cls);
      text += ", " + (*this)(symbol.payload);
    }
    return text + ")";
  }

  std::string tuple(const Sequence& tuple) {
    std::string text = tuple.cls ? label(*tuple.cls) + "(" : "(";
    return text + joined(tuple.items, *this) + (tuple.items.size() == 1 && !tuple.cls ? ",)" : ")");
  }

  const std::string& label(const Class& cls) {
    std::string& label = labels_[std::tuple(cls.module, cls.qualname, cls.mro, cls.fields)];
    if (label.empty()) {
      label = "$" + names_.make(cls.name());
      declarations_ += label + " = class(" + quote(cls.module) + ", " + quote(cls.qualname) + ", [" +
                       joined(cls.mro, quote) + "], [" + joined(cls.fields, quote) + "])\n";
    }
    return label;
  }

  using Strings = std::vector<std::string>;
  std::map<std::tuple<std::string, std::string, Strings, Strings>, std::string> labels_;
  Names names_;
  std::string declarations_;
};

class FunctionPrinter {
 public:
  FunctionPrinter(const Function& function, ConstantPrinter& constants, Locations locations)
      : function_(function), constants_(constants), locations_(locations), names_(function.variables.size()) {
    Names names;
    auto name = [&](const std::vector<VarId>& vars) {
      for (VarId var : vars) names_[var] = "%" + names.make(function.variables[var].hint);
    };
    for (const Block& block : function.blocks) {
      name(block.parameters);
      for (const Node& node : block.nodes) name(node.outputs);
    }
  }

  // Everything after the function's name.
  void print(std::string& out, const std::string& indent) {
    for (size_t id = 0; id < function_.blocks.size(); ++id) {
      const Block& block = function_.blocks[id];
      if (id > 0) out += indent + "^" + std::to_string(id);
      if (id == 0 || !block.parameters.empty()) out += "(" + definitions(block.parameters) + ")";
      if (block.unwind) out += " unwind " + edge(*block.unwind);
      out += id == 0 ? " {\n" : ":\n";
      for (const Node& node : block.nodes) print_node(out, node, indent + "  ");
      out += indent + "  " + terminator(block.terminator) + location(block.terminator.location) + "\n";
    }
    out += indent + "}";
  }

 private:
  void print_node(std::string& out, const Node& node, const std::string& indent) {
    out += indent;
    if (!node.outputs.empty()) out += definitions(node.outputs) + " = ";
    out += node.op->name + "(" + (node.op->is_dispatched() ? named_operands(node) : operands(node.inputs)) + ")";
    out += location(node.location);
    if (node.body) {
      if (node.native) out += describe(node.native->layer());
      out += node.region ? " region func" : " func";
      FunctionPrinter(*node.body, constants_, locations_).print(out, indent);
    }
    out += '\n';
  }

  std::string named_operands(const Node& node) {
    std::string text;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const auto& [name, default_value] = node.op->arguments[index];
      if (default_value && same_operand(node.inputs[index], Operand::literal(*default_value))) continue;
      text += (text.empty() ? "" : ", ") + name + "=" + operand(node.inputs[index]);
    }
    return text;
  }

  std::string terminator(const Terminator& terminator) {
    std::string text(kTerminatorNames[static_cast<size_t>(terminator.kind)]);
    std::string rest = operands(terminator.operands);
    for (const Edge& each : terminator.edges) rest += (rest.empty() ? "" : ", ") + edge(each);
    return rest.empty() ? text : text + " " + rest;
  }

  std::string edge(const Edge& edge) {
    return "^" + std::to_string(edge.target) + (edge.arguments.empty() ? "" : "(" + operands(edge.arguments) + ")");
  }

  std::string definitions(const std::vector<VarId>& vars) const {
    return joined(vars, [&](VarId var) { return names_[var] + ": " + function_.variables[var].type.str(); });
  }

  std::string operand(const Operand& operand) {
    return operand.is_var() ? names_[operand.var()] : constants_(operand.constant());
  }

  std::string operands(const std::vector<Operand>& operands) {
    return joined(operands, [&](const Operand& each) { return operand(each); });
  }

  std::string location(LocationId id) const {
    return locations_ == Locations::Omit || id == kNoLocation ? "" : " #" + std::to_string(id);
  }

  const Function& function_;
  ConstantPrinter& constants_;
  Locations locations_;
  std::vector<std::string> names_;
};

std::string function_name(const std::string& name) {
  bool plain = !name.empty();
  for (char c : name) plain &= is_name_character(c) || c == '.';
  return plain ? name : quote(name);
}

std::string location_table(const std::vector<Location>& locations) {
  std::string out;
  for (size_t id = 0; id < locations.size(); ++id) {
    const Location& at = locations[id];
    out += "#" + std::to_string(id) + " = (" + quote(at.file) + ", " + std::to_string(at.line) + ", " +
           std::to_string(at.column) + ", " + std::to_string(at.end_column) + ", " + quote(at.function) + ", " +
           quote(at.text) + ")" + (at.caller == kNoLocation ? "" : " from #" + std::to_string(at.caller)) + "\n";
  }
  return out;
}

}  // namespace

std::string_view Layer::name() const {
  constexpr std::string_view kNames[] = {"packed_linear",
                                         "product",
                                         "attention",
                                         "packed_self_attention",
                                         "packed_encoder_layer",
                                         "packed_recurrence",
                                         "append_rows",
                                         "convolutions",
                                         "lookup",
                                         "convolution",
                                         "convolution_gradient",
                                         "cuda_linear"};
  return kNames[static_cast<size_t>(kind)];
}

std::string print_program(const Program& program, Locations locations) {
  ConstantPrinter constants;
  std::string out;
  for (const Function& function : program.functions) {
    out += (out.empty() ? "func @" : "\nfunc @") + function_name(function.name);
    FunctionPrinter(function, constants, locations).print(out, "");
    out += '\n';
  }
  if (!constants.declarations().empty()) out = constants.declarations() + "\n" + out;
  if (locations == Locations::Keep && !program.locations.empty()) out += "\n" + location_table(program.locations);
  return out;
}

}  // namespace torchscribe
