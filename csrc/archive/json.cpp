#include "archive/json.h"

#include <torchscribe/error.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "values/unicode.h"
#include "values/value.h"

namespace torchscribe {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text) {}

  Json document() {
    Json result = value(0);
    skip_space();
    if (at_ != text_.size()) fail("text after the end");
    return result;
  }

 private:
  [[noreturn]] void fail(const std::string& what) const {
    throw ArchiveError("invalid JSON at byte " + std::to_string(at_) + ": " + what);
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view token) {
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  bool accept(std::string_view token) {
    skip_space();
    return take(token);
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("expected " + std::string(token));
  }

  char next() {
    if (at_ == text_.size()) fail("a string has no end");
    return text_[at_++];
  }

  Json value(int depth) {
    if (depth > Json::kMaxDepth) fail("nested too deeply");
    if (accept("{")) return object(depth);
    if (take("[")) return array(depth);
    if (take("\"")) return string();
    if (take("null")) return {};
    if (take("true")) return true;
    if (take("false")) return false;
    if (take("NaN")) return std::nan("");
    if (take("Infinity")) return HUGE_VAL;
    if (take("-Infinity")) return -HUGE_VAL;
    const std::string_view word = text_.substr(at_, text_.find_first_not_of("0123456789+-.eE", at_) - at_);
    const std::string_view digits = word.substr(word.starts_with('-'));
    if (digits.size() > 1 && digits[0] == '0' && std::isdigit(digits[1])) fail("a leading zero");
    return word.find_first_of(".eE") == word.npos ? number<int64_t>(word) : number<double>(word);
  }

  template <typename Number>
  Json number(std::string_view word) {
    Number number = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
    if (error == std::errc::result_out_of_range) fail("a number is out of range");
    if (error != std::errc() || end != word.end()) fail("expected a value");
    at_ += word.size();
    return number;
  }

  Json array(int depth) {
    Json::Array items;
    if (accept("]")) return items;
    do {
      items.push_back(value(depth + 1));
    } while (accept(","));
    expect("]");
    return items;
  }

  Json object(int depth) {
    Json::Object members;
    if (accept("}")) return members;
    do {
      expect("\"");
      std::string key = string();
      expect(":");
      members.emplace_back(std::move(key), value(depth + 1));
    } while (accept(","));
    expect("}");
    std::vector<std::string_view> keys;
    for (const auto& member : members) keys.push_back(member.first);
    std::ranges::sort(keys);
    if (std::ranges::adjacent_find(keys) != keys.end()) fail("a key is repeated");
    return members;
  }

  uint32_t code_unit() {
    const std::string_view digits = text_.substr(at_, 4);
    uint32_t unit = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
    if (end - digits.data() != 4) fail("expected four hexadecimal digits");
    at_ += 4;
    return unit;
  }

  uint32_t code_point() {
    const uint32_t high = code_unit();
    if (high < 0xD800 || high > 0xDFFF) return high;
    const uint32_t low = high < 0xDC00 && take("\\u") ? code_unit() : 0;
    if (low < 0xDC00 || low > 0xDFFF) fail("half of a surrogate pair");
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  std::string string() {
    constexpr std::string_view kEscapes = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
    std::string out;
    for (char c = next(); c != '"'; c = next()) {
      if (static_cast<unsigned char>(c) < 0x20) fail("a control character in a string");
      if (c != '\\') {
        out += c;
      } else if (take("u")) {
        out += unicode::encode_checked(code_point());
      } else {
        const size_t escape = kEscapes.find(next());
        if (escape == kEscapes.npos) fail("an unknown escape");
        out += kMeanings[escape];
      }
    }
    return out;
  }

  std::string_view text_;
  size_t at_ = 0;
};

void dump_string(const std::string& text, std::string& out) {
  out += '"';
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += {'\\', 'u', '0', '0', "01"[c >> 4], "0123456789abcdef"[c & 15]};
    } else {
      out += c;
    }
  }
  out += '"';
}

}  // namespace

Json Json::parse(std::string_view text) {
  if (!unicode::count_code_points(text)) throw ArchiveError("invalid JSON: it is not UTF-8");
  return Parser(text).document();
}

std::string Json::dump() const {
  std::string out;
  dump(out);
  return out;
}

void Json::dump(std::string& out) const {
  const char* separator = "";
  if (is_null()) {
    out += "null";
  } else if (holds<bool>()) {
    out += boolean() ? "true" : "false";
  } else if (holds<int64_t>()) {
    out += std::to_string(integer());
  } else if (holds<double>()) {
    out += std::isnan(real()) ? "NaN" : !std::isinf(real()) ? repr(real()) : real() > 0 ? "Infinity" : "-Infinity";
  } else if (holds<std::string>()) {
    dump_string(string(), out);
  } else if (holds<Array>()) {
    out += '[';
    for (const Json& item : array()) {
      out += std::exchange(separator, ",");
      item.dump(out);
    }
    out += ']';
  } else {
    out += '{';
    for (const auto& [key, item] : object()) {
      out += std::exchange(separator, ",");
      dump_string(key, out);
      out += ':';
      item.dump(out);
    }
    out += '}';
  }
}

template <typename T>
const T& Json::get(const char* description) const {
  if (!holds<T>()) throw ArchiveError("expected " + std::string(description) + ", found " + dump().substr(0, 40));
  return std::get<T>(value_);
}

bool Json::boolean() const { return get<bool>("true or false"); }
int64_t Json::integer() const { return get<int64_t>("an integer"); }
double Json::real() const { return get<double>("a float"); }
const std::string& Json::string() const { return get<std::string>("a string"); }
const Json::Array& Json::array() const { return get<Array>("an array"); }
const Json::Object& Json::object() const { return get<Object>("an object"); }

size_t Json::index(size_t limit) const {
  if (integer() < 0 || static_cast<size_t>(integer()) >= limit) throw ArchiveError(dump() + " is out of range");
  return integer();
}

std::vector<int64_t> Json::integers() const {
  std::vector<int64_t> items;
  for (const Json& item : array()) items.push_back(item.integer());
  return items;
}

std::vector<std::string> Json::strings() const {
  std::vector<std::string> items;
  for (const Json& item : array()) items.push_back(item.string());
  return items;
}

const Json* Json::find(std::string_view key) const {
  for (const auto& [name, item] : object()) {
    if (name == key) return &item;
  }
  return nullptr;
}

const Json& Json::operator[](std::string_view key) const {
  if (const Json* item = find(key)) return *item;
  throw ArchiveError("the field '" + std::string(key) + "' is missing");
}

bool Json::flag(std::string_view key) const {
  const Json* item = find(key);
  return item && item->boolean();
}

}  // namespace torchscribe
