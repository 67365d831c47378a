// Python's unary and binary operators.
#include <bit>
#include <cmath>
#include <limits>

#include "values/internal.h"

namespace torchscribe::values {
namespace {

using Complex = std::complex<double>;
using Wide = unsigned __int128;

int64_t checked_subtract(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_sub_overflow(a, b, &result)) fail_int_overflow();
  return result;
}

// Rounds once; converting a large operand to double first would round twice.
double divide_ints(int64_t a, int64_t b) {
  constexpr uint64_t kLargestExact = uint64_t{1} << std::numeric_limits<double>::digits;
  uint64_t numerator = magnitude(a);
  uint64_t denominator = magnitude(b);
  if (a == 0 || (numerator | denominator) < kLargestExact) return static_cast<double>(a) / static_cast<double>(b);
  int shift = 64 + std::countl_zero(numerator);
  Wide scaled = Wide{numerator} << shift;
  Wide quotient = scaled / denominator | (scaled % denominator != 0);
  double result = std::ldexp(static_cast<double>(quotient), -shift);
  return (a < 0) != (b < 0) ? -result : result;
}

int64_t floor_modulo(int64_t a, int64_t b) {
  int64_t remainder = b == -1 ? 0 : a % b;
  return remainder != 0 && (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

// From Python 3.14 on, as in C, a real operand is not made complex first, and a product recovers its infinities.
constexpr bool kComplexAsInC = BUILT_BY_PYTHON_3 >= 14;

Complex multiply_complex(Complex a, Complex b) {
  if (kComplexAsInC) return a * b;
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// Smith's method, which divides through by the larger part of b.
Complex divide_complex(Complex a, Complex b) {
  if (b == 0.0) fail(ZeroDivisionError, "complex division by zero");
  if (std::abs(b.real()) >= std::abs(b.imag())) {
    double ratio = b.imag() / b.real();
    return Complex(a.real() + a.imag() * ratio, a.imag() - a.real() * ratio) / (b.real() + b.imag() * ratio);
  }
  double ratio = b.real() / b.imag();
  return Complex(a.real() * ratio + a.imag(), a.imag() * ratio - a.real()) / (b.real() * ratio + b.imag());
}

template <class T, class Multiply>
T power_by_squaring(T base, uint64_t exponent, T one, Multiply times) {
  T result = one;
  for (; exponent != 0; exponent >>= 1) {
    if (exponent & 1) result = times(result, base);
    if (exponent > 1) base = times(base, base);
  }
  return result;
}

Complex power_in_polar_form(Complex base, Complex exponent) {
  if (base == 0.0) return 0.0;
  double radius = std::hypot(base.real(), base.imag());
  double angle = std::arg(base);
  double length = std::pow(radius, exponent.real());
  double phase = angle * exponent.real();
  if (exponent.imag() != 0) {
    length = kComplexAsInC ? length * std::exp(-angle * exponent.imag()) : length / std::exp(angle * exponent.imag());
    phase += exponent.imag() * std::log(radius);
  }
  if (std::isinf(phase)) fail(ZeroDivisionError, "0.0 to a negative or complex power");
  return {length * std::cos(phase), length * std::sin(phase)};
}

Complex complex_power(Complex base, Complex exponent) {
  constexpr double kLargestSquaredExponent = 100;
  double count = exponent.real();
  if (base == 0.0 && (count < 0 || exponent.imag() != 0)) fail(ZeroDivisionError, "0.0 to a negative or complex power");
  Complex result;
  if (exponent.imag() == 0 && count == std::floor(count) && std::abs(count) <= kLargestSquaredExponent) {
    result = power_by_squaring(base, static_cast<uint64_t>(std::abs(count)), Complex(1), multiply_complex);
    if (count < 0) result = divide_complex(1, result);
  } else {
    result = power_in_polar_form(base, exponent);
  }
  if (std::isinf(result.real()) || std::isinf(result.imag())) fail(OverflowError, "complex exponentiation");
  return result;
}

Value real_power(double base, double exponent) {
  bool finite = std::isfinite(base) && std::isfinite(exponent);
  if (finite && base == 0 && exponent < 0) fail(ZeroDivisionError, "0.0 cannot be raised to a negative power");
  if (finite && base < 0 && exponent != std::floor(exponent)) return complex_power(base, exponent);
  double result = std::pow(base, exponent);
  if (finite && std::isinf(result)) {
    throw ProgramError(make_exception(error_class(OverflowError), {34, "Numerical result out of range"}));
  }
  return result;
}

int64_t shift_count(int64_t count) {
  if (count < 0) fail(ValueError, "negative shift count");
  return count;
}

bool is_repeatable(const Value& value) { return value.is_str() || value.is_sequence(); }

// An operator defines the cases that it has: `ints`, `floats`, `complexes`, `mixed` for a complex and a real, and
// `others`.
struct Add {
  static constexpr std::string_view kSign = "+";
  static Value ints(int64_t a, int64_t b) { return checked_add(a, b); }
  static Value floats(double a, double b) { return a + b; }
  static Value complexes(Complex a, Complex b) { return a + b; }
  static Value mixed(auto a, auto b) { return a + b; }
  static std::optional<Value> others(const Value& a, const Value& b) {
    if (!is_repeatable(a) || a.kind() != b.kind()) return std::nullopt;
    return concatenate(a, b);
  }
};

struct Subtract {
  static constexpr std::string_view kSign = "-";
  static Value ints(int64_t a, int64_t b) { return checked_subtract(a, b); }
  static Value floats(double a, double b) { return a - b; }
  static Value complexes(Complex a, Complex b) { return a - b; }
  static Value mixed(Complex a, double b) { return a - b; }
  static Value mixed(double a, Complex b) { return Complex(a - b.real(), -b.imag()); }
  static std::optional<Value> others(const Value& a, const Value& b) {
    if (!a.is(Kind::Set) || !b.is(Kind::Set)) return std::nullopt;
    return combine_tables('-', a, b);
  }
};

struct Multiply {
  static constexpr std::string_view kSign = "*";
  static Value ints(int64_t a, int64_t b) { return checked_multiply(a, b); }
  static Value floats(double a, double b) { return a * b; }
  static Value complexes(Complex a, Complex b) { return multiply_complex(a, b); }
  static Value mixed(auto a, auto b) { return a * b; }
  static std::optional<Value> others(const Value& a, const Value& b) {
    if (is_repeatable(a)) return repeat(a, to_index(b));
    if (is_repeatable(b)) return repeat(b, to_index(a));
    return std::nullopt;
  }
};

struct TrueDivide {
  static constexpr std::string_view kSign = "/";
  static Value ints(int64_t a, int64_t b) {
    if (b == 0) fail(ZeroDivisionError, "division by zero");
    return divide_ints(a, b);
  }
  static Value floats(double a, double b) {
    if (b == 0) fail(ZeroDivisionError, "float division by zero");
    return a / b;
  }
  static Value complexes(Complex a, Complex b) { return divide_complex(a, b); }
  static Value mixed(Complex a, double b) { return b == 0 ? divide_complex(a, b) : a / b; }
  static Value mixed(double a, Complex b) {
    if (b == 0.0) return divide_complex(a, b);
    const bool is_wide = std::abs(b.real()) >= std::abs(b.imag());
    const double ratio = is_wide ? b.imag() / b.real() : b.real() / b.imag();
    return is_wide ? Complex(a, -a * ratio) / (b.real() + b.imag() * ratio)
                   : Complex(a * ratio, -a) / (b.real() * ratio + b.imag());
  }
};

struct FloorDivide {
  static constexpr std::string_view kSign = "//";
  static Value ints(int64_t a, int64_t b) {
    if (b == 0) fail(ZeroDivisionError, "integer division or modulo by zero");
    if (b == -1) return checked_subtract(0, a);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
  // Agrees with %, which floor(a / b) would not: 1 // 0.1 is 9.
  static Value floats(double a, double b) {
    if (b == 0) fail(ZeroDivisionError, "float floor division by zero");
    double remainder = std::fmod(a, b);
    double quotient = (a - remainder) / b;
    if (remainder != 0 && (remainder < 0) != (b < 0)) quotient -= 1;
    if (quotient == 0) return std::copysign(0.0, a / b);
    double whole = std::floor(quotient);
    return quotient - whole > 0.5 ? whole + 1 : whole;
  }
};

struct Modulo {
  static constexpr std::string_view kSign = "%";
  static Value ints(int64_t a, int64_t b) {
    if (b == 0) fail(ZeroDivisionError, "integer modulo by zero");
    return floor_modulo(a, b);
  }
  static Value floats(double a, double b) {
    if (b == 0) fail(ZeroDivisionError, "float modulo by zero");
    double remainder = std::fmod(a, b);
    if (remainder == 0) return std::copysign(0.0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
  }
};

struct Power {
  static constexpr std::string_view kSign = "** or pow()";
  static Value ints(int64_t a, int64_t b) {
    if (b < 0) return real_power(static_cast<double>(a), static_cast<double>(b));
    return power_by_squaring(a, b, int64_t{1}, checked_multiply);
  }
  static Value floats(double a, double b) { return real_power(a, b); }
  static Value complexes(Complex a, Complex b) { return complex_power(a, b); }
};

struct ShiftLeft {
  static constexpr std::string_view kSign = "<<";
  static Value ints(int64_t a, int64_t b) {
    if (shift_count(b) == 0 || a == 0) return a;
    if (b >= 64 || (a << b) >> b != a) fail_int_overflow();
    return a << b;
  }
};

struct ShiftRight {
  static constexpr std::string_view kSign = ">>";
  static Value ints(int64_t a, int64_t b) { return a >> std::min<int64_t>(shift_count(b), 63); }
};

template <char kOperation>
struct Bitwise {
  static constexpr char kSign = kOperation;
  static constexpr bool kKeepsBools = true;
  static Value ints(int64_t a, int64_t b) { return kSign == '&' ? a & b : kSign == '|' ? a | b : a ^ b; }
  static std::optional<Value> others(const Value& a, const Value& b) {
    if (a.kind() != b.kind() || !(a.is(Kind::Set) || (a.is(Kind::Dict) && kSign == '|'))) return std::nullopt;
    return combine_tables(kSign, a, b);
  }
};

// Operators on flags give flags, which cannot be made at run time; so those stay as they are and are refused.
const Value& operand(const Value& value) {
  return value.is(Kind::Symbol) && !has_base(value, "enum.Flag") ? unwrap_enum(value) : value;
}

template <class Operator>
[[gnu::noinline]] Value apply(const Value& first, const Value& second) {
  const Value& a = operand(first);
  const Value& b = operand(second);
  if (a.is_integral() && b.is_integral()) {
    Value result = Operator::ints(a.as_int(), b.as_int());
    if constexpr (requires { Operator::kKeepsBools; }) {
      if (a.is_bool() && b.is_bool()) return result.as_int() != 0;
    }
    return result;
  }
  if constexpr (requires { &Operator::floats; }) {
    if (a.is_real() && b.is_real()) return Operator::floats(a.as_float(), b.as_float());
  }
  if constexpr (kComplexAsInC && requires { Operator::mixed(1.0, Complex()); }) {
    if (a.is_real() && b.is(Kind::Complex)) return Operator::mixed(a.as_float(), b.as_complex());
    if (a.is(Kind::Complex) && b.is_real()) return Operator::mixed(a.as_complex(), b.as_float());
  }
  if constexpr (requires { &Operator::complexes; }) {
    if (a.is_number() && b.is_number()) return Operator::complexes(a.as_complex(), b.as_complex());
  }
  if constexpr (requires { &Operator::others; }) {
    if (std::optional<Value> result = Operator::others(a, b)) return std::move(*result);
  }
  fail(TypeError, "unsupported operand type(s) for ", Operator::kSign, ": '", type_name(first), "' and '",
       type_name(second), "'");
}

template <class Operator>
Value binary(Args args) {
  if (args[0].is_int() && args[1].is_int()) return Operator::ints(args[0].as_int(), args[1].as_int());
  return apply<Operator>(args[0], args[1]);
}

Value modulo_or_format(Args args) {
  if (args[0].is_str()) return percent_format(args[0].as_str(), args[1]);
  return binary<Modulo>(args);
}

[[noreturn]] void fail_unary(std::string_view operation, const Value& value) {
  fail(TypeError, "bad operand type for ", operation, ": '", type_name(value), "'");
}

Value negate(Args args) {
  const Value& value = operand(args[0]);
  if (value.is_integral()) return checked_subtract(0, value.as_int());
  if (value.is_float()) return -value.as_float();
  if (value.is(Kind::Complex)) return -value.as_complex();
  fail_unary("unary -", value);
}

Value plus(Args args) {
  const Value& value = operand(args[0]);
  if (!value.is_number()) fail_unary("unary +", value);
  return value.is_bool() ? Value(value.as_int()) : value;
}

Value invert(Args args) {
  const Value& value = operand(args[0]);
  if (!value.is_integral()) fail_unary("unary ~", value);
  return ~value.as_int();
}

Value absolute(Args args) {
  const Value& value = operand(args[0]);
  if (value.is_integral()) return checked_abs(value.as_int());
  if (value.is_float()) return std::abs(value.as_float());
  if (!value.is(Kind::Complex)) fail_unary("abs()", value);
  Complex z = value.as_complex();
  double length = std::hypot(z.real(), z.imag());
  if (std::isinf(length) && std::isfinite(z.real()) && std::isfinite(z.imag())) {
    fail(OverflowError, "absolute value too large");
  }
  return length;
}

constexpr uint32_t kMayJoinContainers = kReadsContainers | kFresh | kAliasesInput | kRaises;

constexpr Primitive kRows[] = {
    {"py::add", 2, 2, 1, kMayJoinContainers | kReadsTensors, binary<Add>},
    {"py::sub", 2, 2, 1, kMayJoinContainers, binary<Subtract>},
    {"py::mul", 2, 2, 1, kMayJoinContainers | kReadsTensors, binary<Multiply>},
    {"py::truediv", 2, 2, 1, kRaises, binary<TrueDivide>},
    {"py::floordiv", 2, 2, 1, kRaises, binary<FloorDivide>},
    {"py::mod", 2, 2, 1, kReadsAll | kRaises, modulo_or_format},
    {"py::pow", 2, 2, 1, kRaises, binary<Power>},
    {"py::lshift", 2, 2, 1, kRaises, binary<ShiftLeft>},
    {"py::rshift", 2, 2, 1, kRaises, binary<ShiftRight>},
    {"py::and", 2, 2, 1, kMayJoinContainers, binary<Bitwise<'&'>>},
    {"py::or", 2, 2, 1, kMayJoinContainers, binary<Bitwise<'|'>>},
    {"py::xor", 2, 2, 1, kMayJoinContainers, binary<Bitwise<'^'>>},
    {"py::neg", 1, 1, 1, kRaises, negate},
    {"py::pos", 1, 1, 1, kRaises, plus},
    {"py::invert", 1, 1, 1, kRaises, invert},
    {"py::abs", 1, 1, 1, kRaises, absolute},
};

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_add_overflow(a, b, &result)) fail_int_overflow();
  return result;
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result;
  if (__builtin_mul_overflow(a, b, &result)) fail_int_overflow();
  return result;
}

int64_t checked_abs(int64_t value) { return value < 0 ? checked_subtract(0, value) : value; }

Value multiply(const Value& a, const Value& b) { return apply<Multiply>(a, b); }

Rows arithmetic_rows() { return kRows; }

}  // namespace torchscribe::values
