// What the files of this folder share with each other.
#pragma once

#include <cmath>
#include <compare>
#include <concepts>
#include <span>
#include <string>
#include <string_view>

#include "values/error.h"
#include "values/primitive.h"
#include "values/value.h"

namespace c10 {
class Scalar;
}

namespace torchscribe::values {

using enum ErrorKind;
using namespace effect;

inline void append_part(std::string& text, std::string_view part) { text += part; }
inline void append_part(std::string& text, char part) { text += part; }
void append_part(std::string& text, std::integral auto part) { text += std::to_string(part); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append_part(text, parts), ...);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  raise_error(kind, concat(parts...));
}
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_past_limit(ErrorKind kind, const Parts&... parts) {
  raise_past_limit(kind, concat(parts...));
}
[[noreturn]] void fail_int_overflow();
[[noreturn]] void fail_missing_key(const Value& key);

// Held by each level of a recursion over values: a cycle raises RecursionError before the stack ends.
class DepthGuard {
 public:
  explicit DepthGuard(std::string_view activity);
  DepthGuard(const DepthGuard&) = delete;
  ~DepthGuard();
};

// An argument that may be left out; None if it was.
const Value& optional_argument(Args args, size_t index);
std::vector<Value> arguments_from(Args args, size_t first);

// objects.cpp
bool has_base(const Value& value, std::string_view base_full_name);  // false for a value with no Class
// The number or string that a member of an IntEnum, a StrEnum or the like is; any other value itself.
const Value& unwrap_enum(const Value& value);

// compare.cpp
enum class Relation { Less, LessEqual, Greater, GreaterEqual };
bool holds(Relation relation, const Value& a, const Value& b);
inline bool same_item(const Value& a, const Value& b) { return identical(a, b) || equal(a, b); }

// arithmetic.cpp
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
int64_t checked_abs(int64_t value);
Value multiply(const Value& a, const Value& b);
inline uint64_t magnitude(int64_t value) { return value < 0 ? 0 - static_cast<uint64_t>(value) : value; }

// numbers.cpp. These take one-element tensors too.
int64_t to_index(const Value& value);  // operator.index
double to_real(const Value& value);    // float(), but not of a string
int64_t truncate_to_int(double value);

// sequences.cpp
std::vector<Value> items_of(const Value& iterable);
Value concatenate(const Value& a, const Value& b);  // two strings, tuples or lists
Value repeat(const Value& sequence, int64_t count);
Value tuple_of(std::span<const int64_t> numbers, ClassRef cls = nullptr);
Value make_size(std::vector<Value> items);
int64_t slice_bound(const Value& bound, int64_t if_none);
int64_t slice_step(const Slice& slice);

// tables.cpp
Value combine_tables(char operation, const Value& a, const Value& b);  // | & - ^
Value missing_item(const Value& dict, const Value& key);               // what dict[key] then does

// format.cpp, percent_format.cpp and repr.cpp
struct FloatStyle {
  char type = 'r';  // 'e', 'f', 'g', or 'r' for the shortest digits that read back
  int64_t precision = 0;
  bool alternate = false;      // '#'
  bool mark_as_float = false;  // "1.0", not "1"
};
std::string format_magnitude(double value, FloatStyle style);  // leaves out the sign
std::string format_digits(uint64_t value, char type);          // 'b', 'o', 'x', 'X', or else decimal
std::string format_value(const Value& value, const std::string& spec);
std::string percent_format(const std::string& format, const Value& arguments);
std::string ascii_repr(const Value& value);
std::string format_character(int64_t code);
std::string ascii_upper(std::string text);
bool prints_as_value(const Value& enum_member);
inline bool is_negative(double value) { return std::signbit(value) && !std::isnan(value); }

// tensor_data.cpp
Value from_scalar(const c10::Scalar& scalar);
c10::Scalar to_scalar(const Value& number);
Value sole_element(const at::Tensor& tensor);  // ValueError unless there is exactly one
c10::ScalarType infer_dtype(const Value& data);
at::Tensor tensor_from_items(const Value& data, c10::ScalarType dtype);  // on the CPU
std::string tensor_text(const at::Tensor& tensor);

// tensor_properties.cpp
c10::Device to_device(const Value& device);    // of a device, a name or an accelerator's index
c10::ScalarType to_dtype(const Value& dtype);  // of a dtype, or of the class bool, int, float or complex

// Each file's part of the table.
using Rows = std::span<const Primitive>;
Rows arithmetic_rows();
Rows comparison_rows();
Rows format_rows();
Rows math_rows();
Rows narrow_weight_rows();
Rows number_rows();
Rows object_rows();
Rows sequence_rows();
Rows string_rows();
Rows table_rows();
Rows tensor_data_rows();
Rows tensor_indexing_rows();
Rows tensor_property_rows();
Rows transformed_tensor_rows();

// Comparing or converting an operand may look at whatever it holds.
inline constexpr uint32_t kReadsTensors = kReadsTensorData | kReadsTensorMetadata;
inline constexpr uint32_t kReadsAll = kReadsContainers | kReadsTensors;
inline constexpr uint32_t kUpdatesContainer = kReadsContainers | kWritesContainers;

}  // namespace torchscribe::values
