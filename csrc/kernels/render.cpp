#include "kernels/render.h"

#include <charconv>

namespace torchscribe::kernels {
namespace {

using c10::ScalarType;

std::string literal_text(double value, Element element) {
  if (!is_float(element) && value > -0x1p63) return std::to_string(static_cast<int64_t>(value));
  if (!is_float(element)) return "-9223372036854775807LL - 1";
  char text[32];
  return std::string(text, std::to_chars(text, std::end(text), value).ptr);
}

// {0} is the result's element, {1} to {3} are the operands, and {4} is the unsigned twin of an integer element.
std::string_view pattern_of(Op op, Element element) {
  const bool wraps = !is_float(element);
  switch (op) {
    case Op::Copy: return "{1}";
    case Op::Convert: return "convert({1}, {0})";
    case Op::Select: return "select_{0}({1}, {2}, {3})";
    case Op::Add: return wraps ? "({0})(({4}){1} + ({4}){2})" : "{1} + {2}";
    case Op::Sub: return wraps ? "({0})(({4}){1} - ({4}){2})" : "{1} - {2}";
    case Op::Mul: return wraps ? "({0})(({4}){1} * ({4}){2})" : "{1} * {2}";
    case Op::Div: return "{1} / {2}";
    case Op::Rem: return wraps ? "{1} % {2}" : "fmod_{0}({1}, {2})";
    case Op::Neg: return wraps ? "({0})-({4}){1}" : "-{1}";
    case Op::And: return "{1} & {2}";
    case Op::Or: return "{1} | {2}";
    case Op::Xor: return "{1} ^ {2}";
    case Op::Equal: return "convert({1} == {2}, mask)";
    case Op::NotEqual: return "convert({1} != {2}, mask)";
    case Op::Less: return "convert({1} < {2}, mask)";
    case Op::LessEqual: return "convert({1} <= {2}, mask)";
    case Op::Max: return "max_{0}({1}, {2})";
    case Op::Min: return "min_{0}({1}, {2})";
    case Op::Maximum: return "maximum_{0}({1}, {2})";
    case Op::Minimum: return "minimum_{0}({1}, {2})";
    case Op::Fma: return "fma_{0}({1}, {2}, {3})";
    case Op::Abs: return "fabs_{0}({1})";
    case Op::CopySign: return "copysign_{0}({1}, {2})";
    case Op::Floor: return "floor_{0}({1})";
    case Op::Ceil: return "ceil_{0}({1})";
    case Op::Trunc: return "trunc_{0}({1})";
    case Op::Round: return "rint_{0}({1})";
    case Op::Sqrt: return "sqrt_{0}({1})";
    case Op::Exp: return "exp_{0}({1})";
    case Op::ScaledExp: return "scaled_exp_{0}({1})";
    case Op::Expm1: return "expm1_{0}({1})";
    case Op::Log: return "log_{0}({1})";
    case Op::Log1p: return "log1p_{0}({1})";
    case Op::Log2: return "log2_{0}({1})";
    case Op::Sin: return "sin_{0}({1})";
    case Op::Cos: return "cos_{0}({1})";
    case Op::Tanh: return "tanh_{0}({1})";
    case Op::Erf: return "erf_{0}({1})";
    case Op::Atan: return "atan_{0}({1})";
    case Op::Gelu: return "gelu_{0}({1})";
    case Op::GeluTanh: return "gelu_tanh_{0}({1})";
    case Op::Pow: return "pow_{0}({1}, {2})";
    case Op::Load:
    case Op::Store:
    case Op::Parameter:
    case Op::Literal:
    case Op::Require:
    case Op::Reduce:
    case Op::Extent:
    case Op::Position:
    case Op::Narrow: break;
  }
  TORCH_INTERNAL_ASSERT(false, "not an expression of registers alone");
}

}  // namespace

std::string_view element_name(Element element) {
  constexpr std::string_view kNames[] = {"mask", "i32", "i64", "f32", "f64"};
  return kNames[static_cast<int>(element)];
}

std::string_view storage_name(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Half: return "f16";
    case ScalarType::BFloat16: return "bf16";
    case ScalarType::Short: return "i16";
    case ScalarType::Char: return "i8";
    case ScalarType::Byte: return "u8";
    default: return element_name(element_of(dtype));
  }
}

std::string_view storage_type(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Double: return "double";
    case ScalarType::Float: return "float";
    case ScalarType::Half:
    case ScalarType::BFloat16: return "unsigned short";
    case ScalarType::Long: return "long long";
    case ScalarType::Int: return "int";
    case ScalarType::Short: return "short";
    case ScalarType::Char: return "signed char";
    default: return "unsigned char";
  }
}

std::string render_expression(const Kernel& kernel, Register id, const std::vector<std::string>& names) {
  const Instruction& instruction = kernel.body[id];
  const std::string_view element = element_name(instruction.element);
  const auto operand = [&](size_t i) {
    return instruction.operands[i] == kNoRegister ? std::string_view() : names[instruction.operands[i]];
  };
  switch (instruction.op) {
    case Op::Literal: return fill("splat_{0}({1})", {element, literal_text(instruction.literal, instruction.element)});
    case Op::Parameter:
      return fill("splat_{0}(numbers[{1}].as_{2})",
                  {element, std::to_string(instruction.index), instruction.element == Element::Bool ? "i32" : element});
    case Op::Narrow: return fill("round_{0}({1})", {storage_name(instruction.dtype), operand(0)});
    default: return render_operation(instruction.op, instruction.element, operand(0), operand(1), operand(2));
  }
}

std::string render_operation(Op op, Element element, std::string_view a, std::string_view b, std::string_view c) {
  return fill(pattern_of(op, element), {element_name(element), a, b, c, element == Element::I64 ? "u64" : "u32"});
}

std::string render_identity(const Instruction& reduce, const char* infinity) {
  const bool is_upper = reduce.combine == Op::Min || reduce.combine == Op::Minimum;
  const std::string highest = is_float(reduce.element)         ? infinity
                              : reduce.element == Element::I64 ? "0x7fffffffffffffffLL"
                                                               : "0x7fffffff";
  std::string number = is_upper ? highest : "-" + highest + " - 1";
  if (reduce.combine == Op::Add || reduce.combine == Op::Or) number = "0";
  if (reduce.combine == Op::Mul || reduce.combine == Op::And) number = "1";
  return fill("splat_{0}({1})", {element_name(reduce.element), number});
}

std::string fill(std::string_view pattern, std::initializer_list<std::string_view> arguments) {
  std::string text;
  for (size_t i = 0; i < pattern.size(); ++i) {
    const bool braced = pattern[i] == '{' && i + 2 < pattern.size() && pattern[i + 2] == '}';
    const size_t index = braced ? static_cast<size_t>(pattern[i + 1] - '0') : arguments.size();
    if (index < arguments.size()) {
      text += arguments.begin()[index];
      i += 2;
    } else {
      text += pattern[i];
    }
  }
  return text;
}

}  // namespace torchscribe::kernels
