#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "values/value.h"

namespace torchscribe {

// A set of kinds. It says what a value is wherever the value is really used: the passes rely on it to learn effects,
// but the interpreter checks tags, so a wrong type cannot corrupt memory.
class Type {
 public:
  static constexpr Type any() { return Type(~uint32_t{0}); }
  template <typename... Kinds>
  static constexpr Type of(Kinds... kinds) {
    return Type(((uint32_t{1} << static_cast<unsigned>(kinds)) | ...));
  }
  // Reads "Tensor", "int|None" or "Any". Throws IrError.
  static Type parse(std::string_view text);

  constexpr bool is(Kind kind) const { return *this == of(kind); }
  constexpr bool may_be(Kind kind) const { return overlaps(of(kind)); }
  constexpr bool overlaps(Type other) const { return (bits_ & other.bits_) != 0; }
  constexpr bool within(Type other) const { return (bits_ & ~other.bits_) == 0; }
  constexpr Type operator|(Type other) const { return Type(bits_ | other.bits_); }
  constexpr bool operator==(const Type&) const = default;
  std::string str() const;

 private:
  constexpr explicit Type(uint32_t bits) : bits_(bits) {}

  uint32_t bits_;
};

}  // namespace torchscribe
