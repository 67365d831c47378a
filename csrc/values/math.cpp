// Python's math module.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "values/internal.h"

namespace torchscribe::values {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

[[noreturn]] void fail_domain() { fail(ValueError, "math domain error"); }
[[noreturn]] void fail_range() { fail(OverflowError, "math range error"); }

// What an infinite result of finite arguments means.
enum class Infinite { Pole, Overflow };

double checked(double result, std::initializer_list<double> arguments, Infinite meaning) {
  if (std::isfinite(result)) return result;
  if (std::isnan(result) && std::ranges::none_of(arguments, [](double x) { return std::isnan(x); })) fail_domain();
  if (std::isinf(result) && std::ranges::all_of(arguments, [](double x) { return std::isfinite(x); })) {
    meaning == Infinite::Pole ? fail_domain() : fail_range();
  }
  return result;
}

template <double (*kFunction)(double), Infinite kMeaning = Infinite::Pole>
Value unary(Args args) {
  double x = to_real(args[0]);
  return checked(kFunction(x), {x}, kMeaning);
}

template <double (*kFunction)(double, double)>
Value binary(Args args) {
  double x = to_real(args[0]);
  double y = to_real(args[1]);
  return checked(kFunction(x, y), {x, y}, Infinite::Overflow);
}

template <double (*kRound)(double)>
Value to_whole(Args args) {
  const Value& value = unwrap_enum(args[0]);
  return value.is_integral() ? value.as_int() : truncate_to_int(kRound(to_real(value)));
}

// lgamma itself writes a global.
double log_gamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

template <double (*kFunction)(double)>
Value gamma_like(Args args) {
  double x = to_real(args[0]);
  return checked(kFunction(x), {x}, x <= 0 && x == std::floor(x) ? Infinite::Pole : Infinite::Overflow);
}

Value logarithm(Args args) {
  auto natural = [](double x) { return checked(std::log(x), {x}, Infinite::Pole); };
  double result = natural(to_real(args[0]));
  if (args.size() == 1) return result;
  double of_base = natural(to_real(args[1]));
  if (of_base == 0) fail(ZeroDivisionError, "float division by zero");
  return result / of_base;
}

Value power(Args args) {
  double x = to_real(args[0]);
  double y = to_real(args[1]);
  return checked(std::pow(x, y), {x, y}, x == 0 ? Infinite::Pole : Infinite::Overflow);
}

Value fused_multiply_add(Args args) {
  double x = to_real(args[0]);
  double y = to_real(args[1]);
  double z = to_real(args[2]);
  return checked(std::fma(x, y, z), {x, y, z}, Infinite::Overflow);
}

Value load_exponent(Args args) {
  constexpr int64_t kBeyondAnyExponent = 10000;
  double x = to_real(args[0]);
  int exponent = static_cast<int>(std::clamp(args[1].as_int(), -kBeyondAnyExponent, kBeyondAnyExponent));
  return checked(std::ldexp(x, exponent), {x}, Infinite::Overflow);
}

Value split_exponent(Args args) {
  double x = to_real(args[0]);
  int exponent = 0;
  double mantissa = std::isfinite(x) ? std::frexp(x, &exponent) : x;
  return Value::tuple({mantissa, exponent});
}

Value split_fraction(Args args) {
  double whole;
  double fraction = std::modf(to_real(args[0]), &whole);
  return Value::tuple({fraction, whole});
}

Value unit_in_last_place(Args args) {
  double x = std::abs(to_real(args[0]));
  if (!std::isfinite(x)) return x;
  double above = std::nextafter(x, kInfinity);
  return std::isinf(above) ? x - std::nextafter(x, 0.0) : above - x;
}

// Takes a, b, rel_tol, abs_tol.
Value is_close(Args args) {
  double a = to_real(args[0]);
  double b = to_real(args[1]);
  double relative = args.size() > 2 ? to_real(args[2]) : 1e-9;
  double absolute = args.size() > 3 ? to_real(args[3]) : 0;
  if (relative < 0 || absolute < 0) fail(ValueError, "tolerances must be non-negative");
  if (a == b || std::isinf(a) || std::isinf(b)) return a == b;
  double gap = std::abs(a - b);
  return gap <= std::abs(relative * a) || gap <= std::abs(relative * b) || gap <= absolute;
}

// The squares of doubles neither overflow nor vanish in the wider type.
double norm(const std::vector<double>& coordinates) {
  if (std::ranges::any_of(coordinates, [](double x) { return std::isinf(x); })) return kInfinity;
  long double sum = 0;
  for (long double x : coordinates) sum += x * x;
  return static_cast<double>(std::sqrt(sum));
}

std::vector<double> reals_of(const std::vector<Value>& items) {
  std::vector<double> reals;
  for (const Value& item : items) reals.push_back(to_real(item));
  return reals;
}

Value distance(Args args) {
  std::vector<double> p = reals_of(items_of(args[0]));
  std::vector<double> q = reals_of(items_of(args[1]));
  if (p.size() != q.size()) fail(ValueError, "both points must have the same number of dimensions");
  std::ranges::transform(p, q, p.begin(), std::minus());
  return norm(p);
}

// Adds to a sum that is kept exactly, as doubles of increasing size whose bits do not overlap.
void add_exactly(std::vector<double>& parts, double x) {
  size_t kept = 0;
  for (double part : parts) {
    if (std::abs(x) < std::abs(part)) std::swap(x, part);
    double sum = x + part;
    if (double error = part - (sum - x); error != 0) parts[kept++] = error;
    x = sum;
  }
  if (!std::isfinite(x)) fail(OverflowError, "intermediate overflow in fsum");
  parts.resize(kept);
  if (x != 0) parts.push_back(x);
}

double round_exact_sum(std::vector<double> parts) {
  double sum = 0;
  double error = 0;
  for (; !parts.empty() && error == 0; parts.pop_back()) {
    double next = sum + parts.back();
    error = parts.back() - (next - sum);
    sum = next;
  }
  // An apparent tie is broken by the parts below it.
  bool pushed_further = !parts.empty() && (error < 0) == (parts.back() < 0);
  return pushed_further && (sum + 2 * error) - sum == 2 * error ? sum + 2 * error : sum;
}

Value exact_sum(Args args) {
  std::vector<double> parts;
  double infinities = 0;
  bool has_nan = false;
  for (double x : reals_of(items_of(args[0]))) {
    if (std::isfinite(x)) {
      add_exactly(parts, x);
      continue;
    }
    parts.clear();
    has_nan |= std::isnan(x);
    if (std::isinf(x)) infinities += x;
  }
  if (std::isnan(infinities)) fail(ValueError, "-inf + inf in fsum");
  if (has_nan) return std::numeric_limits<double>::quiet_NaN();
  return infinities != 0 ? infinities : round_exact_sum(std::move(parts));
}

// Takes the items and the start.
Value product(Args args) {
  Value result = args.size() > 1 ? args[1] : Value(1);
  for (const Value& item : items_of(args[0])) result = multiply(result, item);
  return result;
}

int64_t narrow(unsigned __int128 value) {
  if (value > std::numeric_limits<int64_t>::max()) fail_int_overflow();
  return static_cast<int64_t>(value);
}

int64_t natural_number(const Value& value, std::string_view complaint) {
  int64_t number = to_index(value);
  if (number < 0) fail(ValueError, complaint);
  return number;
}

int64_t falling_factorial(int64_t n, int64_t k) {
  if (k > n) return 0;
  int64_t result = 1;
  for (int64_t i = 0; i < k; ++i) result = checked_multiply(result, n - i);
  return result;
}

Value factorial(Args args) {
  int64_t n = natural_number(args[0], "factorial() not defined for negative values");
  return falling_factorial(n, n);
}

std::pair<int64_t, int64_t> n_and_k(Args args) {
  Value n = to_index(args[0]);
  Value k = to_index(args[1]);
  return {natural_number(n, "n must be a non-negative integer"), natural_number(k, "k must be a non-negative integer")};
}

Value permutations(Args args) {
  if (optional_argument(args, 1).is_none()) return factorial(args);
  auto [n, k] = n_and_k(args);
  return falling_factorial(n, k);
}

Value combinations(Args args) {
  auto [n, k] = n_and_k(args);
  if (k > n) return 0;
  int64_t result = 1;
  for (int64_t i = 0; i < std::min(k, n - k); ++i) {
    result = narrow(static_cast<unsigned __int128>(result) * (n - i) / (i + 1));
  }
  return result;
}

Value integer_root(Args args) {
  uint64_t n = natural_number(args[0], "isqrt() argument must be nonnegative");
  auto root = static_cast<uint64_t>(std::sqrt(static_cast<double>(n)));
  while (root * root > n) --root;
  while ((root + 1) * (root + 1) <= n) ++root;
  return narrow(root);
}

Value greatest_common_divisor(Args args) {
  uint64_t result = 0;
  for (size_t i = 0; i < args.size(); ++i) result = std::gcd(result, magnitude(to_index(args[i])));
  return narrow(result);
}

Value least_common_multiple(Args args) {
  std::vector<uint64_t> numbers;
  for (size_t i = 0; i < args.size(); ++i) numbers.push_back(magnitude(to_index(args[i])));
  if (std::ranges::count(numbers, uint64_t{0}) > 0) return 0;
  uint64_t result = 1;
  for (uint64_t n : numbers) result = narrow(static_cast<unsigned __int128>(result / std::gcd(result, n)) * n);
  return narrow(result);
}

constexpr uint32_t kMath = kReadsTensors | kRaises;
constexpr double kHalfTurn = std::numbers::pi;

constexpr Primitive kRows[] = {
    {"math::acos", 1, 1, 1, kMath, unary<::acos>},
    {"math::acosh", 1, 1, 1, kMath, unary<::acosh>},
    {"math::asin", 1, 1, 1, kMath, unary<::asin>},
    {"math::asinh", 1, 1, 1, kMath, unary<::asinh>},
    {"math::atan", 1, 1, 1, kMath, unary<::atan>},
    {"math::atan2", 2, 2, 1, kMath, binary<::atan2>},
    {"math::atanh", 1, 1, 1, kMath, unary<::atanh>},
    {"math::cbrt", 1, 1, 1, kMath, unary<::cbrt>},
    {"math::ceil", 1, 1, 1, kMath, to_whole<::ceil>},
    {"math::comb", 2, 2, 1, kMath, combinations},
    {"math::copysign", 2, 2, 1, kMath, binary<::copysign>},
    {"math::cos", 1, 1, 1, kMath, unary<::cos>},
    {"math::cosh", 1, 1, 1, kMath, unary<::cosh, Infinite::Overflow>},
    {"math::degrees", 1, 1, 1, kMath, [](Args args) -> Value { return to_real(args[0]) * (180 / kHalfTurn); }},
    {"math::dist", 2, 2, 1, kMath | kReadsContainers, distance},
    {"math::erf", 1, 1, 1, kMath, unary<::erf>},
    {"math::erfc", 1, 1, 1, kMath, unary<::erfc>},
    {"math::exp", 1, 1, 1, kMath, unary<::exp, Infinite::Overflow>},
    {"math::exp2", 1, 1, 1, kMath, unary<::exp2, Infinite::Overflow>},
    {"math::expm1", 1, 1, 1, kMath, unary<::expm1, Infinite::Overflow>},
    {"math::fabs", 1, 1, 1, kMath, unary<::fabs>},
    {"math::factorial", 1, 1, 1, kMath, factorial},
    {"math::floor", 1, 1, 1, kMath, to_whole<::floor>},
    {"math::fma", 3, 3, 1, kMath, fused_multiply_add},
    {"math::fmod", 2, 2, 1, kMath, binary<::fmod>},
    {"math::frexp", 1, 1, 1, kMath, split_exponent},
    {"math::fsum", 1, 1, 1, kMath | kReadsContainers, exact_sum},
    {"math::gamma", 1, 1, 1, kMath, gamma_like<::tgamma>},
    {"math::gcd", 0, kVariadic, 1, kMath, greatest_common_divisor},
    {"math::hypot", 0, kVariadic, 1, kMath, [](Args args) -> Value { return norm(reals_of(arguments_from(args, 0))); }},
    {"math::isclose", 2, 4, 1, kMath, is_close},
    {"math::isfinite", 1, 1, 1, kMath, [](Args args) -> Value { return std::isfinite(to_real(args[0])); }},
    {"math::isinf", 1, 1, 1, kMath, [](Args args) -> Value { return std::isinf(to_real(args[0])); }},
    {"math::isnan", 1, 1, 1, kMath, [](Args args) -> Value { return std::isnan(to_real(args[0])); }},
    {"math::isqrt", 1, 1, 1, kMath, integer_root},
    {"math::lcm", 0, kVariadic, 1, kMath, least_common_multiple},
    {"math::ldexp", 2, 2, 1, kMath, load_exponent},
    {"math::lgamma", 1, 1, 1, kMath, gamma_like<log_gamma>},
    {"math::log", 1, 2, 1, kMath, logarithm},
    {"math::log10", 1, 1, 1, kMath, unary<::log10>},
    {"math::log1p", 1, 1, 1, kMath, unary<::log1p>},
    {"math::log2", 1, 1, 1, kMath, unary<::log2>},
    {"math::modf", 1, 1, 1, kMath, split_fraction},
    {"math::nextafter", 2, 2, 1, kMath,
     [](Args args) -> Value {
       double from = to_real(args[0]);
       return std::nextafter(from, to_real(args[1]));
     }},
    {"math::perm", 1, 2, 1, kMath, permutations},
    {"math::pow", 2, 2, 1, kMath, power},
    {"math::prod", 1, 2, 1, kMath | kReadsContainers | kFresh | kAliasesInput, product},
    {"math::radians", 1, 1, 1, kMath, [](Args args) -> Value { return to_real(args[0]) * (kHalfTurn / 180); }},
    {"math::remainder", 2, 2, 1, kMath, binary<::remainder>},
    {"math::sin", 1, 1, 1, kMath, unary<::sin>},
    {"math::sinh", 1, 1, 1, kMath, unary<::sinh, Infinite::Overflow>},
    {"math::sqrt", 1, 1, 1, kMath, unary<::sqrt>},
    {"math::tan", 1, 1, 1, kMath, unary<::tan>},
    {"math::tanh", 1, 1, 1, kMath, unary<::tanh>},
    {"math::trunc", 1, 1, 1, kMath, to_whole<::trunc>},
    {"math::ulp", 1, 1, 1, kMath, unit_in_last_place},
};

}  // namespace

Rows math_rows() { return kRows; }

}  // namespace torchscribe::values
