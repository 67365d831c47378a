// A small, strict JSON: keys are unique, and nesting is bounded. It has `NaN` and `Infinity`, as Python's does.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace torchscribe {

// Parsing, and asking for what a Json does not hold, throw ArchiveError.
class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  // in the order written
  static constexpr int kMaxDepth = 512;

  Json() = default;  // null
  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}
  template <typename Range>
  static Json array_of(const Range& items) {
    return Array(items.begin(), items.end());
  }

  static Json parse(std::string_view text);
  std::string dump() const;

  template <typename T>
  bool holds() const {
    return std::holds_alternative<T>(value_);
  }
  bool is_null() const { return holds<std::monostate>(); }
  bool boolean() const;
  int64_t integer() const;
  double real() const;
  size_t index(size_t limit) const;  // an integer in [0, limit)
  const std::string& string() const;
  const Array& array() const;
  const Object& object() const;
  std::vector<int64_t> integers() const;
  std::vector<std::string> strings() const;

  const Json* find(std::string_view key) const;  // null if the object has no such key
  const Json& operator[](std::string_view key) const;
  bool flag(std::string_view key) const;  // false if the object has no such key

 private:
  template <typename T>
  const T& get(const char* description) const;
  void dump(std::string& out) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

}  // namespace torchscribe
