// The words for a program's enumerations, in the file and in Python. Each list is in the order of its enumerators.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

namespace torchscribe {

inline constexpr std::string_view kPassingNames[] = {"positional_only", "positional", "keyword_only"};
inline constexpr std::string_view kRoleNames[] = {"parameter", "buffer", "transient_buffer", "attribute", "training"};

template <typename Enum>
std::optional<Enum> find_name(std::string_view name, std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace torchscribe
