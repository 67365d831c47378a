// What the printer and the parser must agree on.
#pragma once

#include <array>
#include <string_view>

namespace torchscribe {

// In the order of Terminator::Kind.
inline constexpr std::array<std::string_view, 5> kTerminatorNames = {"jump", "branch", "return", "raise",
                                                                     "unreachable"};

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Every byte outside ASCII counts, so that Python's identifiers print as they are.
constexpr bool is_name_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         static_cast<unsigned char>(c) >= 0x80;
}

}  // namespace torchscribe
