// PyTorch's functorch headers include this library, which its wheels lack. They need it only in inline functions that
// we never call, so declarations are enough.
#pragma once

#include <string>

namespace nlohmann {

struct json {
  json();
  template <class T>
  explicit json(const T&);
  template <class T>
  T get() const;
  std::string dump() const;
  static json parse(const std::string&);
};

}  // namespace nlohmann
