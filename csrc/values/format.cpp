// format(value, spec), and the digits of numbers.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe::values {
namespace {

std::string print_double(double value, std::chars_format format, std::optional<int64_t> precision) {
  constexpr size_t kLongestWholePart = 320;
  std::string text(kLongestWholePart + precision.value_or(0), '\0');
  char* first = text.data();
  char* last = first + text.size();
  std::to_chars_result printed = precision ? std::to_chars(first, last, value, format, static_cast<int>(*precision))
                                           : std::to_chars(first, last, value, format);
  text.resize(printed.ptr - first);
  return text;
}

// The number d.ddd times ten to the power of `exponent`.
struct Decimal {
  std::string digits;
  int64_t exponent;
};

// Without a count, the fewest digits that read back as the same double.
Decimal to_decimal(double value, std::optional<int64_t> count) {
  std::string text = print_double(value, std::chars_format::scientific, count ? std::optional(*count - 1) : count);
  size_t mark = text.find('e');
  Decimal decimal{text.substr(0, mark), std::stoi(text.substr(mark + 1))};
  std::erase(decimal.digits, '.');
  return decimal;
}

std::string scientific_text(const Decimal& number, bool keep_point) {
  return concat(number.digits[0], number.digits.size() > 1 || keep_point ? "." : "", number.digits.substr(1),
                number.exponent < 0 ? "e-" : "e+", std::abs(number.exponent) < 10 ? "0" : "",
                std::abs(number.exponent));
}

std::string positional_text(Decimal number, FloatStyle style) {
  if (number.exponent < 0) return concat("0.", std::string(-number.exponent - 1, '0'), number.digits);
  size_t whole = number.exponent + 1;
  if (number.digits.size() > whole) return number.digits.insert(whole, ".");
  number.digits.resize(whole, '0');
  return number.digits + (style.mark_as_float ? ".0" : style.alternate ? "." : "");
}

// [[fill]align][sign][z][#][0][width][grouping][.precision][type]
struct Spec {
  char32_t fill = ' ';
  char32_t align = 0;
  char32_t sign = 0;
  bool no_negative_zero = false;
  bool alternate = false;
  int64_t width = 0;
  char32_t grouping = 0;
  std::optional<int64_t> precision;
  char32_t type = 0;
};

bool is_one_of(char32_t code, std::u32string_view choices) { return choices.find(code) != std::u32string_view::npos; }

std::string text_of(char32_t code) { return unicode::encode({&code, 1}); }

// Zero if the text starts with none of the choices.
char32_t take_one_of(std::u32string_view& text, std::u32string_view choices) {
  if (text.empty() || !is_one_of(text[0], choices)) return 0;
  char32_t taken = text[0];
  text.remove_prefix(1);
  return taken;
}

std::optional<int64_t> take_count(std::u32string_view& text) {
  std::optional<int64_t> count;
  while (char32_t digit = take_one_of(text, U"0123456789")) {
    count = count.value_or(0) * 10 + (digit - '0');
    if (*count > INT_MAX) fail(ValueError, "Too many decimal digits in format string");
  }
  return count;
}

Spec parse_spec(const std::string& source, const Value& value) {
  constexpr std::u32string_view kAlignments = U"<>=^";
  std::u32string decoded = unicode::decode(source);
  std::u32string_view text = decoded;
  Spec spec;
  bool has_fill = text.size() >= 2 && is_one_of(text[1], kAlignments);
  if (has_fill) {
    spec.fill = text[0];
    text.remove_prefix(1);
  }
  spec.align = take_one_of(text, kAlignments);
  spec.sign = take_one_of(text, U"+- ");
  spec.no_negative_zero = take_one_of(text, U"z");
  spec.alternate = take_one_of(text, U"#");
  if (!has_fill && take_one_of(text, U"0")) {
    spec.fill = '0';
    if (!spec.align && !value.is_str()) spec.align = '=';
  }
  if (!spec.align) spec.align = value.is_str() ? '<' : '>';
  spec.width = take_count(text).value_or(0);
  spec.grouping = take_one_of(text, U",_");
  if (take_one_of(text, U".") && !(spec.precision = take_count(text))) {
    fail(ValueError, "Format specifier missing precision");
  }
  if (text.size() > 1) {
    fail(ValueError, "Invalid format specifier '", source, "' for object of type '", type_name(value), "'");
  }
  spec.type = !text.empty() ? text[0] : value.is_str() ? 's' : value.is_integral() ? 'd' : 0;
  if (spec.grouping && spec.type && !is_one_of(spec.type, spec.grouping == '_' ? U"deEfFgG%boxX" : U"deEfFgG%")) {
    fail(ValueError, "Cannot specify '", text_of(spec.grouping), "' with '", text_of(spec.type), "'.");
  }
  return spec;
}

[[noreturn]] void fail_unknown_code(const Spec& spec, const Value& value) {
  fail(ValueError, "Unknown format code '", text_of(spec.type), "' for object of type '", type_name(value), "'");
}

// `lead` is a number's sign and prefix, which '=' keeps ahead of the fill.
std::string pad(const std::string& lead, const std::string& body, const Spec& spec) {
  int64_t missing = std::max<int64_t>(0, spec.width - std::ssize(lead) - *unicode::count_code_points(body));
  auto fill = [&](int64_t count) { return unicode::encode(std::u32string(count, spec.fill)); };
  if (spec.align == '=') return lead + fill(missing) + body;
  int64_t before = spec.align == '>' ? missing : spec.align == '^' ? missing / 2 : 0;
  return fill(before) + lead + body + fill(missing - before);
}

// Zeros that fill up to `width` are grouped like the digits.
std::string group_digits(std::string_view digits, const Spec& spec, int64_t width) {
  if (!spec.grouping || digits.empty()) return std::string(digits);
  size_t group = is_one_of(spec.type, U"boxX") ? 4 : 3;
  std::string reversed;
  for (size_t i = 0; i < digits.size() || std::ssize(reversed) < width; ++i) {
    if (i > 0 && i % group == 0) reversed += static_cast<char>(spec.grouping);
    reversed += i < digits.size() ? digits[digits.size() - 1 - i] : '0';
  }
  return {reversed.rbegin(), reversed.rend()};
}

struct NumberText {
  bool negative;
  std::string prefix;
  std::string digits;  // of the whole part
  std::string rest;
};

std::string lay_out(const NumberText& number, const Spec& spec) {
  std::string sign = number.negative ? "-" : spec.sign == '+' ? "+" : spec.sign == ' ' ? " " : "";
  std::string lead = sign + number.prefix;
  int64_t zero_width =
      spec.fill == '0' && spec.align == '=' ? spec.width - std::ssize(lead) - std::ssize(number.rest) : 0;
  return pad(lead, group_digits(number.digits, spec, zero_width) + number.rest, spec);
}

NumberText float_text(double value, const Spec& spec, bool mark_as_float) {
  constexpr int64_t kDefaultPrecision = 6;
  FloatStyle style{'g', spec.precision.value_or(kDefaultPrecision), spec.alternate, mark_as_float && !spec.type};
  if (is_one_of(spec.type, U"eE")) style.type = 'e';
  if (is_one_of(spec.type, U"fF%")) style.type = 'f';
  if (!spec.type && !spec.precision) style.type = 'r';
  std::string text = format_magnitude(spec.type == '%' ? value * 100 : value, style);
  bool shows_zero = std::isfinite(value) && text.find_first_not_of("0.e+") == std::string::npos;
  if (is_one_of(spec.type, U"EFG")) text = ascii_upper(std::move(text));
  if (spec.type == '%') text += '%';
  size_t whole = std::min(text.find_first_not_of("0123456789"), text.size());
  return {is_negative(value) && !(shows_zero && spec.no_negative_zero), "", text.substr(0, whole), text.substr(whole)};
}

std::string format_float(const Value& value, const Spec& spec) {
  if (spec.type && !is_one_of(spec.type, U"eEfFgGn%")) fail_unknown_code(spec, value);
  return lay_out(float_text(value.as_float(), spec, /*mark_as_float=*/true), spec);
}

std::string format_int(const Value& value, const Spec& spec) {
  if (!is_one_of(spec.type, U"bcdnoxX")) return format_float(value, spec);
  if (spec.precision) fail(ValueError, "Precision not allowed in integer format specifier");
  if (spec.no_negative_zero) fail(ValueError, "Negative zero coercion (z) not allowed in integer format specifier");
  if (spec.type == 'c') {
    if (spec.sign) fail(ValueError, "Sign not allowed with integer format specifier 'c'");
    if (spec.alternate) fail(ValueError, "Alternate form (#) not allowed with integer format specifier 'c'");
    return pad("", format_character(value.as_int()), spec);
  }
  auto type = static_cast<char>(spec.type);
  std::string prefix = spec.alternate && is_one_of(spec.type, U"boxX") ? concat('0', type) : "";
  return lay_out({value.as_int() < 0, prefix, format_digits(magnitude(value.as_int()), type), ""}, spec);
}

std::string format_complex(const Value& value, const Spec& spec) {
  if (spec.type && !is_one_of(spec.type, U"eEfFgGn")) fail_unknown_code(spec, value);
  if (spec.fill == '0') fail(ValueError, "Zero padding is not allowed in complex format specifier");
  if (spec.align == '=') fail(ValueError, "'=' alignment flag is not allowed in complex format specifier");
  auto part = [&](double number, char32_t sign) {
    Spec unpadded = spec;
    unpadded.width = 0;
    unpadded.sign = sign;
    return lay_out(float_text(number, spec, /*mark_as_float=*/false), unpadded);
  };
  std::complex<double> z = value.as_complex();
  if (!spec.type && z.real() == 0 && !std::signbit(z.real())) return pad("", part(z.imag(), spec.sign) + "j", spec);
  std::string text = concat(part(z.real(), spec.sign), part(z.imag(), '+'), "j");
  return pad("", spec.type ? text : concat("(", text, ")"), spec);
}

std::string format_string(const Value& value, const Spec& spec) {
  if (spec.type != 's') fail_unknown_code(spec, value);
  if (spec.sign) fail(ValueError, spec.sign == ' ' ? "Space" : "Sign", " not allowed in string format specifier");
  if (spec.no_negative_zero) fail(ValueError, "Negative zero coercion (z) not allowed in string format specifier");
  if (spec.alternate) fail(ValueError, "Alternate form (#) not allowed in string format specifier");
  if (spec.align == '=') fail(ValueError, "'=' alignment not allowed in string format specifier");
  if (!spec.precision) return pad("", value.as_str(), spec);
  return pad("", unicode::encode(unicode::decode(value.as_str()).substr(0, *spec.precision)), spec);
}

constexpr uint32_t kPrints = kReadsAll | kRaises;

constexpr Primitive kRows[] = {
    {"py::str", 1, 1, 1, kPrints, [](Args args) { return args[0].is_str() ? args[0] : Value(str(args[0])); }},
    {"py::repr", 1, 1, 1, kPrints, [](Args args) -> Value { return repr(args[0]); }},
    {"py::ascii", 1, 1, 1, kPrints, [](Args args) -> Value { return ascii_repr(args[0]); }},
    {"py::format", 1, 2, 1, kPrints,
     [](Args args) -> Value { return format_value(args[0], args.size() > 1 ? args[1].as_str() : ""); }},
};

}  // namespace

std::string format_magnitude(double value, FloatStyle style) {
  constexpr int64_t kLongestPositionalRepr = 16;
  constexpr int64_t kSmallestPositionalExponent = -4;
  if (!std::isfinite(value)) return std::isnan(value) ? "nan" : "inf";
  value = std::abs(value);
  if (style.type == 'f') {
    return print_double(value, std::chars_format::fixed, style.precision) +
           (style.alternate && style.precision == 0 ? "." : "");
  }
  if (style.type == 'e') return scientific_text(to_decimal(value, style.precision + 1), style.alternate);

  bool shortest = style.type == 'r';
  int64_t count = std::max<int64_t>(style.precision, 1);
  Decimal number = to_decimal(value, shortest ? std::nullopt : std::optional(count));
  while (!style.alternate && number.digits.size() > 1 && number.digits.back() == '0') number.digits.pop_back();
  // The zero of ".0" counts as one of the digits.
  int64_t limit = shortest ? kLongestPositionalRepr : count - style.mark_as_float;
  if (number.exponent < kSmallestPositionalExponent || number.exponent >= limit) {
    return scientific_text(number, style.alternate);
  }
  return positional_text(std::move(number), style);
}

std::string format_digits(uint64_t value, char type) {
  char digits[64];
  int base = type == 'b' ? 2 : type == 'o' ? 8 : type == 'x' || type == 'X' ? 16 : 10;
  std::string text(digits, std::to_chars(digits, std::end(digits), value, base).ptr);
  return type == 'X' ? ascii_upper(std::move(text)) : text;
}

std::string format_character(int64_t code) {
  if (code < 0 || code > unicode::kLastCode) fail(OverflowError, "%c arg not in range(0x110000)");
  return unicode::encode_checked(code);
}

std::string ascii_upper(std::string text) {
  for (char& c : text) {
    if (c >= 'a' && c <= 'z') c = static_cast<char>(c - 'a' + 'A');
  }
  return text;
}

std::string format_value(const Value& value, const std::string& spec) {
  if (value.is_tensor() && value.as_tensor().dim() == 0 && !value.as_tensor().is_meta()) {
    return format_value(sole_element(value.as_tensor()), spec);
  }
  if (has_base(value, "enum.Enum")) return format_value(prints_as_value(value) ? unwrap_enum(value) : str(value), spec);
  if (spec.empty() && !value.is(Kind::Complex)) return str(value);
  if (value.is_str()) return format_string(value, parse_spec(spec, value));
  if (value.is_integral()) return format_int(value, parse_spec(spec, value));
  if (value.is_float()) return format_float(value, parse_spec(spec, value));
  if (value.is_number()) return format_complex(value, parse_spec(spec, value));
  fail(TypeError, "unsupported format string passed to ", type_name(value), ".__format__");
}

Rows format_rows() { return kRows; }

}  // namespace torchscribe::values
