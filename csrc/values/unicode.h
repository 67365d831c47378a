// UTF-8, and the character properties behind Python's str methods.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace torchscribe::unicode {

inline constexpr char32_t kLastCode = 0x10FFFF;

enum Property : uint32_t {
  kAlpha = 1 << 0,
  kDecimal = 1 << 1,
  kDigit = 1 << 2,
  kNumeric = 1 << 3,
  kSpace = 1 << 4,
  kLower = 1 << 5,
  kUpper = 1 << 6,
  kTitle = 1 << 7,
  kPrintable = 1 << 8,
  kCaseIgnorable = 1 << 9,
  kNameStart = 1 << 10,
  kNamePart = 1 << 11,
  kCased = kLower | kUpper | kTitle,
};
bool has(char32_t code, uint32_t any_of_properties);
int decimal_value(char32_t code);  // of a kDecimal character

enum class Case { Lower, Upper, Title, Fold };
void append_in_case(std::u32string& text, char32_t code, Case wanted);

std::optional<int64_t> count_code_points(std::string_view utf8);  // nullopt unless it is valid
std::string replace_invalid(std::string_view bytes);              // with U+FFFD
std::u32string decode(std::string_view utf8);                     // likewise
std::string encode(std::u32string_view text);
std::string encode_checked(int64_t code);  // chr()

}  // namespace torchscribe::unicode
