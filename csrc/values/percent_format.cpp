// The % operator of strings.
#include <ATen/core/Tensor.h>

#include <algorithm>
#include <climits>

#include "values/internal.h"
#include "values/unicode.h"

namespace torchscribe::values {
namespace {

// %[(key)][flags][width][.precision][length]type
struct Conversion {
  std::string flags;
  int64_t width = 0;
  std::optional<int64_t> precision;
  char type = 0;

  bool has(char flag) const { return flags.find(flag) != std::string::npos; }
};

std::string pad_text(const std::string& text, const Conversion& conversion) {
  std::string spaces(std::max<int64_t>(0, conversion.width - *unicode::count_code_points(text)), ' ');
  return conversion.has('-') ? text + spaces : spaces + text;
}

std::string pad_number(bool negative, const std::string& prefix, std::string digits, const Conversion& conversion) {
  std::string lead = (negative ? "-" : conversion.has('+') ? "+" : conversion.has(' ') ? " " : "") + prefix;
  if (conversion.has('0') && !conversion.has('-')) {
    digits.insert(0, std::max<int64_t>(0, conversion.width - std::ssize(lead) - std::ssize(digits)), '0');
  }
  return pad_text(lead + digits, conversion);
}

std::string convert_text(const Value& value, const Conversion& conversion) {
  std::string text = conversion.type == 's' ? str(value) : conversion.type == 'r' ? repr(value) : ascii_repr(value);
  if (conversion.precision) text = unicode::encode(unicode::decode(text).substr(0, *conversion.precision));
  return pad_text(text, conversion);
}

std::string convert_integer(const Value& given, const Conversion& conversion) {
  bool is_decimal = conversion.type != 'o' && conversion.type != 'x' && conversion.type != 'X';
  Value value = given.is_tensor() ? sole_element(given.as_tensor()) : unwrap_enum(given);
  if (is_decimal ? !value.is_real() : !value.is_integral()) {
    fail(TypeError, "%", conversion.type, " format: ", is_decimal ? "a real number" : "an integer",
         " is required, not ", type_name(given));
  }
  std::string digits;
  bool negative;
  if (value.is_float() && std::isfinite(value.as_float())) {
    // A float's whole part may be far beyond 64 bits.
    digits = format_magnitude(std::trunc(value.as_float()), {'f', 0});
    negative = value.as_float() <= -1;
  } else {
    int64_t number = value.is_float() ? truncate_to_int(value.as_float()) : value.as_int();
    digits = format_digits(magnitude(number), conversion.type);
    negative = number < 0;
  }
  digits.insert(0, std::max<int64_t>(0, conversion.precision.value_or(0) - std::ssize(digits)), '0');
  return pad_number(negative, conversion.has('#') && !is_decimal ? concat('0', conversion.type) : "", digits,
                    conversion);
}

std::string convert_float(const Value& value, const Conversion& conversion) {
  constexpr int64_t kDefaultPrecision = 6;
  double number = to_real(value);
  bool is_upper = conversion.type < 'a';
  auto type = static_cast<char>(is_upper ? conversion.type - 'A' + 'a' : conversion.type);
  std::string text =
      format_magnitude(number, {type, conversion.precision.value_or(kDefaultPrecision), conversion.has('#')});
  return pad_number(is_negative(number), "", is_upper ? ascii_upper(text) : text, conversion);
}

std::string convert_character(const Value& given, const Conversion& conversion) {
  const Value& value = unwrap_enum(given);
  if (value.is_str() && value.as_text().length == 1) return pad_text(value.as_str(), conversion);
  if (!value.is_integral() && !value.is_tensor()) fail(TypeError, "%c requires int or char");
  return pad_text(format_character(to_index(value)), conversion);
}

class Formatter {
 public:
  Formatter(const std::string& format, const Value& arguments)
      : format_(format),
        rest_(format),
        arguments_(arguments),
        pending_(arguments.is(Kind::Tuple) ? arguments.as_tuple().items : std::vector{arguments}) {}

  std::string run() {
    std::string text;
    while (!rest_.empty()) {
      char next = take();
      text += next != '%' ? std::string(1, next) : take_if('%') ? "%" : convert();
    }
    // Whatever has a subscript may be meant for %(key)s, and need not be used.
    bool may_be_mapping = arguments_.is(Kind::Dict) || arguments_.is(Kind::List) || arguments_.is_tensor();
    if (used_ < pending_.size() && !may_be_mapping) {
      fail(TypeError, "not all arguments converted during string formatting");
    }
    return text;
  }

 private:
  char take() {
    if (rest_.empty()) fail(ValueError, "incomplete format");
    char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  bool next_is_one_of(std::string_view choices) const {
    return !rest_.empty() && choices.find(rest_.front()) != std::string_view::npos;
  }

  bool take_if(char wanted) { return rest_.starts_with(wanted) && take(); }

  Value next_argument() {
    if (used_ == pending_.size()) fail(TypeError, "not enough arguments for format string");
    return pending_[used_++];
  }

  void take_key() {
    if (!arguments_.is(Kind::Dict)) fail(TypeError, "format requires a mapping");
    std::string key;
    for (int open = 1;;) {
      if (rest_.empty()) fail(ValueError, "incomplete format key");
      char next = take();
      open += next == '(' ? 1 : next == ')' ? -1 : 0;
      if (open == 0) break;
      key += next;
    }
    const Value* found = arguments_.as_dict().find(key);
    pending_ = {found ? *found : missing_item(arguments_, key)};
    used_ = 0;
  }

  int64_t take_count(std::string_view purpose) {
    int64_t count = 0;
    if (take_if('*')) {
      Value given = next_argument();
      if (!given.is_integral()) fail(TypeError, "* wants int");
      count = given.as_int();
    } else {
      while (count <= INT_MAX && next_is_one_of("0123456789")) count = count * 10 + (take() - '0');
    }
    if (magnitude(count) > INT_MAX) fail(ValueError, purpose, " too big");
    return count;
  }

  Conversion take_conversion() {
    Conversion conversion;
    if (take_if('(')) take_key();
    while (next_is_one_of("-+ #0")) conversion.flags += take();
    conversion.width = take_count("width");
    if (conversion.width < 0) conversion.flags += '-';
    conversion.width = std::abs(conversion.width);
    if (take_if('.')) conversion.precision = std::max<int64_t>(0, take_count("precision"));
    if (next_is_one_of("hlL")) take();
    conversion.type = take();
    return conversion;
  }

  std::string convert() {
    Conversion conversion = take_conversion();
    Value value = next_argument();
    auto is_among = [&](std::string_view types) { return types.find(conversion.type) != std::string_view::npos; };
    if (is_among("sra")) return convert_text(value, conversion);
    if (is_among("diuoxX")) return convert_integer(value, conversion);
    if (is_among("eEfFgG")) return convert_float(value, conversion);
    if (is_among("c")) return convert_character(value, conversion);
    size_t offset = format_.size() - rest_.size() - 1;
    char32_t code = unicode::decode(format_.substr(offset))[0];
    fail(ValueError, "unsupported format character '", code >= ' ' && code <= '~' ? conversion.type : '?', "' (0x",
         format_digits(code, 'x'), ") at index ", unicode::decode(format_.substr(0, offset)).size());
  }

  std::string_view format_;
  std::string_view rest_;
  const Value& arguments_;
  std::vector<Value> pending_;
  size_t used_ = 0;
};

}  // namespace

std::string percent_format(const std::string& format, const Value& arguments) {
  return Formatter(format, arguments).run();
}

}  // namespace torchscribe::values
