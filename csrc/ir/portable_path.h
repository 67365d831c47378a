#pragma once

#include <string>
#include <string_view>

namespace torchscribe {

// What a saved file shows of a source file's path: the part inside a folder of libraries, or else its last name.
inline std::string portable_path(std::string_view path) {
  const size_t name = path.find_last_of("/\\") + 1;
  const bool is_absolute = path.starts_with('/') || path.starts_with('\\') || path.substr(0, 3).ends_with(":\\");
  if (!is_absolute) return std::string(path);
  for (std::string_view folder : {"-packages/", "/lib/python3"}) {
    const size_t at = path.rfind(folder);
    if (at < name) return std::string(path.substr(path.find('/', at + folder.size() - 1) + 1));
  }
  return std::string(path.substr(name));
}

}  // namespace torchscribe
