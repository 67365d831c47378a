// Conversion to numbers, from other numbers, tensors and text; and rounding.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe::values {
namespace {

constexpr int kNotADigit = 99;

int digit_value(char c) {
  if (c >= '0' && c <= '9') return c - '0';
  return c >= 'a' && c <= 'z' ? c - 'a' + 10 : kNotADigit;
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool take_minus(std::string_view& text) { return !take(text, "+") && take(text, "-"); }

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

// Lower-case ASCII, with the digits and spaces of every script made plain.
std::string normalize_literal(const std::string& literal) {
  std::string text;
  for (char32_t code : unicode::decode(literal)) {
    if (code >= 0x80) {
      bool is_digit = unicode::has(code, unicode::kDecimal);
      code = is_digit ? '0' + unicode::decimal_value(code) : unicode::has(code, unicode::kSpace) ? ' ' : '?';
    }
    if (code >= '\t' && code <= '\r') code = ' ';
    text += static_cast<char>(code >= 'A' && code <= 'Z' ? code - 'A' + 'a' : code);
  }
  return std::string(trim(text));
}

// Takes a run of digits, which single underscores may separate.
std::string take_digits(std::string_view& text, int base) {
  std::string digits;
  while (true) {
    size_t next = !digits.empty() && text.starts_with('_') ? 1 : 0;
    if (next >= text.size() || digit_value(text[next]) >= base) return digits;
    digits += text[next];
    text.remove_prefix(next + 1);
  }
}

int64_t parse_int(const Value& literal, int64_t given_base) {
  if (given_base < 0 || given_base == 1 || given_base > 36) fail(ValueError, "int() base must be >= 2 and <= 36, or 0");
  std::string normal = normalize_literal(literal.as_str());
  std::string_view text = normal;
  bool negative = take_minus(text);
  int base = static_cast<int>(given_base);
  for (auto [prefix, implied] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
    if ((base == 0 || base == implied) && take(text, prefix)) {
      base = implied;
      take(text, "_");
      break;
    }
  }
  std::string digits = take_digits(text, base == 0 ? 10 : base);
  bool looks_octal = base == 0 && digits.starts_with('0') && digits.find_first_not_of('0') != std::string::npos;
  if (digits.empty() || !text.empty() || looks_octal) {
    fail(ValueError, "invalid literal for int() with base ", given_base, ": ", repr(literal));
  }
  int64_t result = 0;
  for (char digit : digits) {
    result = checked_add(checked_multiply(result, base == 0 ? 10 : base), (negative ? -1 : 1) * digit_value(digit));
  }
  return result;
}

// Unlike from_chars, this gives infinity or zero for a number that is out of range.
double read_decimal(const std::string& text) {
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  return strtod_l(text.c_str(), nullptr, c_locale);
}

// Takes the longest float off the front, or nothing.
std::optional<double> take_float(std::string_view& input) {
  std::string_view text = input;
  double sign = take_minus(text) ? -1 : 1;
  double value;
  if (take(text, "infinity") || take(text, "inf")) {
    value = std::numeric_limits<double>::infinity();
  } else if (take(text, "nan")) {
    value = std::numeric_limits<double>::quiet_NaN();
  } else {
    std::string number = take_digits(text, 10) + ".";
    if (take(text, ".")) number += take_digits(text, 10);
    if (number == ".") return std::nullopt;
    if (std::string_view rest = text; take(rest, "e")) {
      bool negative = take_minus(rest);
      if (std::string exponent = take_digits(rest, 10); !exponent.empty()) {
        number += concat(negative ? "e-" : "e", exponent);
        text = rest;
      }
    }
    value = read_decimal(number);
  }
  input = text;
  return std::copysign(value, sign);
}

double parse_float(const Value& literal) {
  std::string normal = normalize_literal(literal.as_str());
  std::string_view text = normal;
  std::optional<double> value = take_float(text);
  if (!value || !text.empty()) fail(ValueError, "could not convert string to float: ", repr(literal));
  return *value;
}

std::complex<double> parse_complex(const Value& literal) {
  std::string normal = normalize_literal(literal.as_str());
  std::string_view text = normal;
  if (text.starts_with('(') && text.ends_with(')')) text = trim(text.substr(1, text.size() - 2));
  std::optional<double> first = take_float(text);
  if (first && text.empty()) return *first;
  if (first && text == "j") return {0, *first};
  if (!first || text.starts_with('+') || text.starts_with('-')) {
    std::optional<double> second = take_float(text);
    if (!second) second = take_minus(text) ? -1 : 1;
    if (text == "j") return {first.value_or(0), *second};
  }
  fail(ValueError, "complex() arg is a malformed string");
}

// A complex element converts to a real number only if nothing is lost.
Value real_element(const at::Tensor& tensor, std::string_view target) {
  Value element = sole_element(tensor);
  if (element.is_real()) return element;
  if (element.as_complex().imag() != 0)
    fail(RuntimeError, "value cannot be converted to type ", target, " without overflow");
  return element.as_complex().real();
}

Value to_int(Args args) {
  const Value& value = unwrap_enum(args[0]);
  if (args.size() == 2) {
    if (!value.is_str()) fail(TypeError, "int() can't convert non-string with explicit base");
    return parse_int(value, to_index(args[1]));
  }
  if (value.is_str()) return parse_int(value, 10);
  Value number = value.is_tensor() ? real_element(value.as_tensor(), "int64_t") : value;
  if (number.is_integral()) return number.as_int();
  if (number.is_float()) return truncate_to_int(number.as_float());
  fail(TypeError, "int() argument must be a string, a bytes-like object or a real number, not '", type_name(value),
       "'");
}

Value to_float(Args args) {
  const Value& value = unwrap_enum(args[0]);
  if (value.is_str()) return parse_float(value);
  if (value.is_real() || value.is_tensor()) return to_real(value);
  fail(TypeError, "float() argument must be a string or a real number, not '", type_name(value), "'");
}

Value to_complex(Args args) {
  if (args.size() == 1 && unwrap_enum(args[0]).is_str()) return parse_complex(unwrap_enum(args[0]));
  Value first = args[0].is_tensor() ? sole_element(args[0].as_tensor()) : unwrap_enum(args[0]);
  if (!first.is_number())
    fail(TypeError, "complex() first argument must be a string or a number, not '", type_name(first), "'");
  std::complex<double> a = first.as_complex();
  if (args.size() == 1) return a;
  bool second_is_complex = args[1].is(Kind::Complex);
  std::complex<double> b = second_is_complex ? args[1].as_complex() : to_real(args[1]);
  // Adding a part that is not there would lose the sign of a zero.
  return std::complex<double>(second_is_complex ? a.real() - b.imag() : a.real(),
                              first.is(Kind::Complex) ? b.real() + a.imag() : b.real());
}

int64_t round_int(int64_t value, int64_t places) {
  constexpr int kMostDigits = 19;
  if (places >= 0) return value;
  if (places < -kMostDigits) return 0;
  __int128 unit = 1;
  for (; places < 0; ++places) unit *= 10;
  __int128 count = magnitude(value) / unit;
  __int128 twice_rest = magnitude(value) % unit * 2;
  if (twice_rest > unit || (twice_rest == unit && count % 2 == 1)) ++count;
  __int128 result = (value < 0 ? -count : count) * unit;
  if (result != static_cast<int64_t>(result)) fail_int_overflow();
  return static_cast<int64_t>(result);
}

// The decimal text of `size`, rounded to a multiple of ten to the power of `zeros`, with ties to even.
std::string round_whole_digits(double size, size_t zeros) {
  std::string digits = std::string(zeros + 1, '0') + format_magnitude(std::floor(size), {'f', 0});
  std::string kept = digits.substr(0, digits.size() - zeros);
  std::strong_ordering rest = digits.substr(kept.size()) <=> concat("5", std::string(zeros - 1, '0'));
  if (rest > 0 || (rest == 0 && (size != std::floor(size) || digit_value(kept.back()) % 2 == 1))) {
    size_t last = kept.find_last_not_of('9');
    ++kept[last];
    std::fill(kept.begin() + last + 1, kept.end(), '0');
  }
  return concat(kept, "e", zeros);
}

// Rounds the exact decimal expansion, as Python does: round(2.675, 2) is 2.67.
double round_float(double value, int64_t places) {
  constexpr int kMostPlaces = 323;
  if (!std::isfinite(value) || places > kMostPlaces) return value;
  if (places < -std::numeric_limits<double>::max_exponent10) return std::copysign(0.0, value);
  double size = std::abs(value);
  double rounded =
      read_decimal(places >= 0 ? format_magnitude(size, {'f', places}) : round_whole_digits(size, -places));
  if (std::isinf(rounded)) fail(OverflowError, "rounded value too large to represent");
  return std::copysign(rounded, value);
}

Value round_number(Args args) {
  const Value& value = unwrap_enum(args[0]);
  const Value& places = optional_argument(args, 1);
  if (!value.is_real()) fail(TypeError, "type ", type_name(value), " doesn't define __round__ method");
  if (places.is_none()) return value.is_float() ? truncate_to_int(std::nearbyint(value.as_float())) : value.as_int();
  if (value.is_float()) return round_float(value.as_float(), to_index(places));
  return round_int(value.as_int(), to_index(places));
}

constexpr uint32_t kConverts = kReadsTensors | kRaises;

constexpr Primitive kRows[] = {
    {"py::int", 1, 2, 1, kConverts, to_int},
    {"py::float", 1, 1, 1, kConverts, to_float},
    {"py::complex", 1, 2, 1, kConverts, to_complex},
    {"py::index", 1, 1, 1, kConverts, [](Args args) -> Value { return to_index(args[0]); }},
    {"py::round", 1, 2, 1, kConverts, round_number},
};

}  // namespace

int64_t to_index(const Value& value) {
  if (value.is_integral()) return value.as_int();
  if (value.is_tensor()) {
    const at::Tensor& tensor = value.as_tensor();
    if (!c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true) || tensor.numel() != 1) {
      fail(TypeError, "only integer tensors of a single element can be converted to an index");
    }
    return sole_element(tensor).as_int();
  }
  if (unwrap_enum(value).is_integral()) return unwrap_enum(value).as_int();
  fail(TypeError, "'", type_name(value), "' object cannot be interpreted as an integer");
}

double to_real(const Value& value) {
  if (value.is_real()) return value.as_float();
  if (value.is_tensor()) return real_element(value.as_tensor(), "double").as_float();
  if (unwrap_enum(value).is_real()) return unwrap_enum(value).as_float();
  fail(TypeError, "must be real number, not ", type_name(value));
}

int64_t truncate_to_int(double value) {
  if (std::isnan(value)) fail(ValueError, "cannot convert float NaN to integer");
  if (std::isinf(value)) fail(OverflowError, "cannot convert float infinity to integer");
  if (value < -0x1p63 || value >= 0x1p63) fail_int_overflow();
  return static_cast<int64_t>(value);
}

Rows number_rows() { return kRows; }

}  // namespace torchscribe::values
