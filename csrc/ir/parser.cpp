#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "ir/missing_operator.h"
#include "ir/syntax.h"
#include "ir/text.h"
#include "ir/verifier.h"
#include "values/error.h"

namespace torchscribe {
namespace {

// Constants are walked recursively everywhere, so a file must not be able to nest them at will.
constexpr int kMaxNesting = 100;

// Problems are thrown without a position; parse_program adds the line.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  int64_t line() const { return 1 + std::count(text_.begin(), text_.begin() + at_, '\n'); }

  bool at_end() {
    while (at_ < text_.size() &&
           (text_[at_] == ' ' || text_[at_] == '\n' || text_[at_] == '\t' || text_[at_] == '\r')) {
      ++at_;
    }
    return at_ == text_.size();
  }

  bool sees(char c) { return !at_end() && text_[at_] == c; }

  bool take(char c) {
    if (!sees(c)) return false;
    ++at_;
    return true;
  }

  void expect(char c) {
    if (!take(c)) throw IrError(std::string("expected '") + c + "'");
  }

  // A run of name characters and those of `extra`.
  std::string_view word(std::string_view extra = ".") {
    std::string_view found = peek_word(extra);
    if (found.empty()) throw IrError(at_end() ? "the text ends too soon" : "expected a name or a number");
    at_ += found.size();
    return found;
  }

  bool take_keyword(std::string_view keyword) {
    if (peek_word(".") != keyword || text_.substr(at_ + keyword.size()).starts_with("::")) return false;
    at_ += keyword.size();
    return true;
  }

  int32_t integer() {
    std::optional<int32_t> value = number<int32_t>(word("-"));
    if (!value) throw IrError("expected a 32-bit integer");
    return *value;
  }

  std::string string() {
    expect('"');
    std::string out;
    for (char c = next(); c != '"'; c = next()) out += c == '\\' ? escape() : c;
    return out;
  }

  // Items separated by commas, up to `close`.
  template <typename Item>
  void list(char close, Item&& item) {
    while (!take(close)) {
      item();
      if (!sees(close)) expect(',');
    }
  }

  template <typename T, typename... Base>
  static std::optional<T> number(std::string_view text, Base... base) {
    T value;
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
    return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
  }

 private:
  std::string_view peek_word(std::string_view extra) {
    at_end();
    size_t end = at_;
    while (end < text_.size() && (is_name_character(text_[end]) || extra.find(text_[end]) != extra.npos)) ++end;
    return text_.substr(at_, end - at_);
  }

  char next() {
    if (at_ == text_.size()) throw IrError("a string does not end");
    return text_[at_++];
  }

  char escape() {
    char c = next();
    if (c == '"' || c == '\\') return c;
    if (c == 'n') return '\n';
    if (c == 'x') {
      std::string digits{next(), next()};
      std::optional<uint8_t> code = number<uint8_t>(digits, 16);
      if (code && *code < 0x80) return static_cast<char>(*code);
    }
    throw IrError("a string has an unknown escape");
  }

  std::string_view text_;
  size_t at_ = 0;
};

class ConstantParser {
 public:
  explicit ConstantParser(Scanner& in) : in_(in) {}

  void declare_class() {
    std::string_view label = in_.word();
    in_.expect('=');
    if (!in_.take_keyword("class")) throw IrError("expected 'class'");
    Class cls;
    in_.expect('(');
    cls.module = in_.string();
    in_.expect(',');
    cls.qualname = in_.string();
    for (std::vector<std::string>* names : {&cls.mro, &cls.fields}) {
      in_.expect(',');
      in_.expect('[');
      in_.list(']', [&] { names->push_back(in_.string()); });
    }
    in_.expect(')');
    if (!classes_.emplace(label, std::make_shared<const Class>(std::move(cls))).second) {
      throw IrError("class $" + std::string(label) + " is declared twice");
    }
  }

  Value parse(int depth = 0) {
    if (depth > kMaxNesting) throw IrError("a constant is nested too deeply");
    if (in_.sees('"')) return in_.string();
    if (in_.sees('(')) return Value::tuple(items(depth));
    if (in_.take('$')) {
      std::string_view label = in_.word();
      auto cls = classes_.find(label);
      if (cls == classes_.end()) throw IrError("class $" + std::string(label) + " is not declared");
      return in_.sees('(') ? Value::tuple(items(depth), cls->second) : Value(cls->second);
    }
    std::string_view word = in_.word(".+-");
    std::optional<Value> value = in_.sees('(') ? compound(word, items(depth)) : atom(word);
    if (!value) throw IrError("'" + std::string(word) + "' does not start a valid constant");
    return *value;
  }

 private:
  std::vector<Value> items(int depth) {
    std::vector<Value> items;
    in_.expect('(');
    in_.list(')', [&] { items.push_back(parse(depth + 1)); });
    return items;
  }

  static std::optional<Value> atom(std::string_view word) {
    if (word == "None") return Value();
    if (word == "True" || word == "False") return Value(word == "True");
    if (word == "Ellipsis") return Value::ellipsis();
    if (word.starts_with("torch.")) return parse_torch_constant(word.substr(word.find('.') + 1));
    if (word.find_first_not_of("-0123456789") == word.npos) return Scanner::number<int64_t>(word);
    return Scanner::number<double>(word);
  }

  static std::optional<Value> compound(std::string_view word, const std::vector<Value>& parts) {
    auto is = [&](std::string_view name, size_t count) { return word == name && parts.size() == count; };
    if (is("complex", 2)) return Value(std::complex(parts[0].as_float(), parts[1].as_float()));
    if (is("device", 1)) return parse_device(parts[0].as_str());
    if (is("slice", 3)) return Value::slice(parts[0], parts[1], parts[2]);
    if (is("symbol", 1)) return Value::symbol(parts[0].as_str());
    if (is("symbol", 3)) return Value::symbol(parts[0].as_str(), parts[1].as_class(), parts[2]);
    return std::nullopt;
  }

  Scanner& in_;
  std::unordered_map<std::string_view, ClassRef> classes_;
};

class FunctionParser {
 public:
  FunctionParser(Scanner& in, ConstantParser& constants, SizeLimit& size, bool is_group)
      : in_(in), constants_(constants), size_(size), is_group_(is_group) {}

  // Everything after the function's name.
  Function parse() {
    parse_block('{');
    while (!in_.take('}')) {
      in_.expect('^');
      if (in_.integer() != std::ssize(function_.blocks)) throw IrError("blocks must be numbered in order");
      parse_block(':');
    }
    return std::move(function_);
  }

 private:
  void parse_block(char opener) {
    Block block;
    if (in_.take('(')) in_.list(')', [&] { block.parameters.push_back(definition()); });
    if (in_.take_keyword("unwind")) block.unwind = edge();
    in_.expect(opener);
    for (size_.add(1); !take_terminator(block.terminator); size_.add(1)) block.nodes.push_back(node());
    function_.blocks.push_back(std::move(block));
  }

  bool take_terminator(Terminator& terminator) {
    auto name = std::ranges::find_if(kTerminatorNames, [&](std::string_view each) { return in_.take_keyword(each); });
    if (name == kTerminatorNames.end()) return false;
    terminator.kind = static_cast<Terminator::Kind>(name - kTerminatorNames.begin());
    if (terminator.kind != Terminator::Kind::Unreachable) {
      do {
        if (in_.sees('^')) {
          terminator.edges.push_back(edge());
        } else {
          terminator.operands.push_back(operand());
        }
      } while (in_.take(','));
    }
    terminator.location = location();
    return true;
  }

  Node node() {
    Node node;
    if (in_.sees('%')) in_.list('=', [&] { node.outputs.push_back(definition()); });
    const std::string_view name = in_.word(".:");
    node.op = find_operator(name);
    if (!node.op && is_library_loaded(name)) {
      call_missing_operator(name, node);
    } else {
      if (!node.op) node.op = &get_operator(name);  // throws
      in_.expect('(');
      node.inputs = node.op->is_dispatched() ? named_operands(*node.op) : operands();
    }
    node.location = location();
    if (in_.take_keyword("func")) {
      if (is_group_) throw IrError("fusion groups do not nest");
      node.body = std::make_shared<const Function>(FunctionParser(in_, constants_, size_, true).parse());
    }
    return node;
  }

  void call_missing_operator(std::string_view name, Node& node) {
    std::vector<std::string> arguments;
    in_.expect('(');
    in_.list(')', [&] {
      arguments.emplace_back(in_.word());
      in_.expect('=');
      node.inputs.push_back(operand());
    });
    node.op = &missing_operator(name, arguments, node.outputs.size());
  }

  std::vector<Operand> named_operands(const Operator& op) {
    std::vector<std::optional<Operand>> given(op.arguments.size());
    in_.list(')', [&] {
      std::string name(in_.word());
      auto argument = std::ranges::find(op.arguments, name, &Operator::Argument::name);
      if (argument == op.arguments.end()) throw IrError(op.name + " has no argument '" + name + "'");
      std::optional<Operand>& slot = given[argument - op.arguments.begin()];
      if (slot) throw IrError("argument '" + name + "' of " + op.name + " is given twice");
      in_.expect('=');
      slot = operand();
    });
    std::vector<Operand> inputs;
    for (size_t index = 0; index < given.size(); ++index) {
      const auto& [name, default_value] = op.arguments[index];
      if (!given[index] && !default_value) throw IrError(op.name + " needs its argument '" + name + "'");
      inputs.push_back(given[index] ? *given[index] : Operand::literal(*default_value));
    }
    return inputs;
  }

  std::vector<Operand> operands() {
    std::vector<Operand> all;
    in_.list(')', [&] { all.push_back(operand()); });
    return all;
  }

  Operand operand() { return in_.sees('%') ? Operand::of(variable()) : Operand::literal(constants_.parse()); }

  Edge edge() {
    in_.expect('^');
    Edge edge{in_.integer()};
    if (in_.take('(')) edge.arguments = operands();
    return edge;
  }

  VarId definition() {
    VarId var = variable();
    in_.expect(':');
    function_.variables[var].type = Type::parse(in_.word("|"));
    return var;
  }

  VarId variable() {
    in_.expect('%');
    std::string_view name = in_.word();
    auto [entry, is_new] = variables_.try_emplace(name);
    if (is_new) {
      entry->second =
          function_.add_variable({.hint = is_digit(name[0]) ? "" : std::string(name.substr(0, name.find('.')))});
    }
    return entry->second;
  }

  LocationId location() { return in_.take('#') ? in_.integer() : kNoLocation; }

  Scanner& in_;
  ConstantParser& constants_;
  SizeLimit& size_;
  bool is_group_;
  Function function_;
  std::unordered_map<std::string_view, VarId> variables_;
};

Location parse_location(Scanner& in) {
  Location location;
  in.expect('=');
  in.expect('(');
  location.file = in.string();
  for (int32_t* number : {&location.line, &location.column, &location.end_column}) {
    in.expect(',');
    *number = in.integer();
  }
  for (std::string* text : {&location.function, &location.text}) {
    in.expect(',');
    *text = in.string();
  }
  in.expect(')');
  if (in.take_keyword("from")) {
    in.expect('#');
    location.caller = in.integer();
  }
  return location;
}

Program parse_declarations(Scanner& in) {
  Program program;
  ConstantParser constants(in);
  SizeLimit size;
  while (!in.at_end()) {
    if (in.take('$')) {
      constants.declare_class();
    } else if (in.take('#')) {
      if (in.integer() != std::ssize(program.locations)) throw IrError("locations must be numbered in order");
      program.locations.push_back(parse_location(in));
    } else if (in.take_keyword("func")) {
      in.expect('@');
      std::string name = in.sees('"') ? in.string() : std::string(in.word());
      program.functions.emplace_back(FunctionParser(in, constants, size, false).parse()).name = std::move(name);
    } else {
      throw IrError("expected a class, a function or a location");
    }
  }
  return program;
}

}  // namespace

Program parse_program(std::string_view text) {
  Scanner in(text);
  auto at_line = [&](const std::string& problem) {
    return IrError("IR line " + std::to_string(in.line()) + ": " + problem);
  };
  try {
    Value{text};  // checks the encoding, so that every name and message made from the text is UTF-8
    return parse_declarations(in);
  } catch (const IrError& error) {
    throw at_line(error.what());
  } catch (...) {
    throw at_line(current_error().message());
  }
}

}  // namespace torchscribe
