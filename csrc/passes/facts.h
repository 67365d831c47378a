// What specialisation knows about a value without running the program.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace torchscribe {

// A number if it is not negative. Otherwise it is unknown, or it names one dimension of one variable.
using Size = int64_t;
inline constexpr Size kUnknownSize = TensorFacts::kUnknownSize;
inline constexpr int64_t kMaxKnownRank = 16;
inline constexpr VarId kNoVar = -1;

constexpr bool is_symbol(Size size) { return size < kUnknownSize; }
constexpr Size symbol_of(VarId var, int64_t dim) { return -2 - (var * kMaxKnownRank + dim); }
constexpr VarId owner_of(Size symbol) { return static_cast<VarId>((-2 - symbol) / kMaxKnownRank); }
constexpr int64_t dim_of(Size symbol) { return (-2 - symbol) % kMaxKnownRank; }
constexpr bool same_size(Size a, Size b) { return a == b && a != kUnknownSize; }

struct Fact {
  Type kinds = Type::any();
  std::optional<Value> constant;
  VarId var = kNoVar;   // a variable that holds this very value
  bool absent = false;  // paths that never use the value may hold None in its place

  Size size = kUnknownSize;  // of an int that is some tensor's size

  // Of a tensor that is plain, which means dense and of no class that could answer for it. They hold of an
  // optional one whenever it is not None.
  bool plain = false;
  std::optional<c10::ScalarType> dtype;
  Value device;
  std::optional<std::vector<Size>> sizes;

  // Of a tuple, or of a list that nothing changes.
  std::optional<std::vector<Fact>> items;
  std::optional<Type> item_kinds;  // where the length is unknown
  std::optional<bool> is_size;     // whether its class is torch.Size or it has none; unknown for any other class

  static Fact of_kind(Kind kind) { return {.kinds = Type::of(kind)}; }
  static Fact of_constant(const Value& value);
  static Fact of_size(Size size);
  static Fact of_sequence(Kind kind, std::vector<Fact> items, bool is_size = false);

  bool is_none() const { return kinds.is(Kind::None); }
  bool is_plain_or_none() const { return plain && kinds.within(Type::of(Kind::Tensor, Kind::None)); }
  std::optional<int64_t> as_int() const;
  std::optional<bool> as_bool() const;
  Size as_size() const;  // of an int that is known not to be negative
  int64_t rank() const { return sizes ? std::ssize(*sizes) : -1; }

  bool operator==(const Fact& other) const;
};

// What holds of a value that is either of the two.
Fact join(const Fact& a, const Fact& b);
// Drops all that refers to other variables.
void forget_names(Fact& fact);

// Whether code may depend on a tensor's sizes. It may on a weight's, and never on an argument's.
enum class Sizes : uint8_t { Dynamic, Fixed };
// The facts by which code is specialised for a value, and whether another value has exactly those.
Fact observe(const Value& value, Sizes sizes);
bool observed_in(const Fact& fact, const Value& value);

}  // namespace torchscribe
