// Built kernels, kept in a folder of the user's from one process to the next.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace torchscribe::kernels {

// An entry is its payload, then its whole key and a checksum. A loader that ignores trailing bytes can open it in
// place.
struct CacheEntry {
  std::filesystem::path path;
  std::string payload;
};

// Empty unless the cache holds a whole, undamaged entry for exactly this key.
std::optional<CacheEntry> read_cache(std::string_view key, std::string_view extension);

// Other processes see all of the entry or none of it. Gives false, and leaves nothing, if the cache cannot be written.
bool write_cache(std::string_view key, std::string_view extension, std::string_view payload);

// The cache's folder, which is made if need be. Empty if there is none that only this user, or only root, can write to.
std::optional<std::filesystem::path> cache_folder();

// Empty unless it is a regular file that can be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

}  // namespace torchscribe::kernels
