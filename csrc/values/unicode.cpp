#include "values/unicode.h"

#include <algorithm>

#include "values/error.h"

namespace torchscribe::unicode {
namespace {

// The characters from `first` up to the next run's.
struct PropertyRun {
  char32_t first;
  uint32_t properties;
};

struct CaseMapping {
  char32_t code;
  char32_t in_case[4][3];  // by Case, padded with zeros
};

#include "unicode_tables.inc"

constexpr char32_t kReplacement = 0xFFFD;

bool is_surrogate(char32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

const PropertyRun& run_of(char32_t code) {
  return std::ranges::upper_bound(kPropertyRuns, code, {}, &PropertyRun::first)[-1];
}

// Takes one character off the front, or one byte if no valid character starts there.
std::optional<char32_t> take_code_point(std::string_view& bytes) {
  auto lead = static_cast<unsigned char>(bytes.front());
  bytes.remove_prefix(1);
  if (lead < 0x80) return lead;
  if (lead < 0xC0 || lead >= 0xF8) return std::nullopt;
  size_t following = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  if (bytes.size() < following) return std::nullopt;
  char32_t code = lead & (0x3F >> following);
  for (char byte : bytes.substr(0, following)) {
    if ((byte & 0xC0) != 0x80) return std::nullopt;
    code = code << 6 | (byte & 0x3F);
  }
  constexpr char32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
  if (code < kSmallest[following] || code > kLastCode || is_surrogate(code)) return std::nullopt;
  bytes.remove_prefix(following);
  return code;
}

}  // namespace

bool has(char32_t code, uint32_t any_of_properties) { return (run_of(code).properties & any_of_properties) != 0; }

// Unicode encodes every set of decimal digits as ten characters in a row.
int decimal_value(char32_t code) { return static_cast<int>((code - run_of(code).first) % 10); }

void append_in_case(std::u32string& text, char32_t code, Case wanted) {
  const CaseMapping* mapping = std::ranges::lower_bound(kCaseMappings, code, {}, &CaseMapping::code);
  if (mapping == std::end(kCaseMappings) || mapping->code != code) {
    text += code;
    return;
  }
  for (char32_t part : mapping->in_case[static_cast<int>(wanted)]) {
    if (part != 0) text += part;
  }
}

std::optional<int64_t> count_code_points(std::string_view utf8) {
  int64_t count = 0;
  for (; !utf8.empty(); ++count) {
    if (!take_code_point(utf8)) return std::nullopt;
  }
  return count;
}

std::string replace_invalid(std::string_view bytes) { return encode(decode(bytes)); }

std::u32string decode(std::string_view utf8) {
  std::u32string text;
  text.reserve(utf8.size());
  while (!utf8.empty()) text += take_code_point(utf8).value_or(kReplacement);
  return text;
}

std::string encode(std::u32string_view text) {
  std::string utf8;
  utf8.reserve(text.size());
  for (char32_t code : text) {
    constexpr char32_t kLeadBits[] = {0, 0xC0, 0xE0, 0xF0};
    int following = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    utf8 += static_cast<char>(kLeadBits[following] | code >> (6 * following));
    while (following-- > 0) utf8 += static_cast<char>(0x80 | (code >> (6 * following) & 0x3F));
  }
  return utf8;
}

std::string encode_checked(int64_t code) {
  if (code < 0 || code > kLastCode) raise_error(ErrorKind::ValueError, "chr() arg not in range(0x110000)");
  auto character = static_cast<char32_t>(code);
  if (is_surrogate(character)) {
    raise_past_limit(ErrorKind::NotImplementedError, "a compiled string cannot hold a lone surrogate");
  }
  return encode({&character, 1});
}

}  // namespace torchscribe::unicode
