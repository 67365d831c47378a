#include "kernels/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace torchscribe::kernels {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 16;
constexpr double kMegabytesKept = 256;

// FNV-1a. It guards against accidents only: the folder's permissions keep other users out.
std::string digest(std::string_view bytes) {
  unsigned long long hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kDigestLength + 1];
  std::snprintf(text, sizeof text, "%016llx", hash);
  return text;
}

std::optional<fs::path> from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value && *value ? std::optional<fs::path>(value) : std::nullopt;
}

std::optional<fs::path> wanted_folder() {
  if (auto chosen = from_environment("TORCHSCRIBE_CACHE_DIR")) return chosen;
  if (auto caches = from_environment("XDG_CACHE_HOME")) return *caches / "torchscribe";
  if (auto home = from_environment("HOME")) return *home / ".cache" / "torchscribe";
  return std::nullopt;
}

// Deletes the entries that were used longest ago, and what a process that was killed has left. It reads the whole
// folder, so a process does it with its first entry, and again when it has written a tenth of the limit.
void trim(const fs::path& folder, size_t written) {
  const char* chosen = std::getenv("TORCHSCRIBE_CACHE_MB");
  const double megabytes = chosen && std::atof(chosen) > 0 ? std::atof(chosen) : kMegabytesKept;
  static std::atomic<double> until_next = 0;
  if ((until_next -= written) > 0) return;
  until_next = megabytes * 1e6 / 10;

  std::vector<std::tuple<fs::file_time_type, uintmax_t, fs::path>> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error); at != fs::directory_iterator(); at.increment(error)) {
    const std::string name = at->path().filename();
    const fs::file_time_type used = at->last_write_time(error);
    const bool is_temporary = name.starts_with("partial-") || name.starts_with("torchscribe-");
    if (!error && is_temporary && fs::file_time_type::clock::now() - used > std::chrono::hours(24)) {
      fs::remove_all(at->path(), error);
    } else if (const uintmax_t size = at->file_size(error); !error && name.find('.') == kDigestLength) {
      entries.emplace_back(used, size, at->path());
    }
  }
  std::ranges::sort(entries, std::greater());
  double room = megabytes * 1e6 * 0.9;
  for (const auto& [used, size, path] : entries) {
    if ((room -= size) < 0) fs::remove(path, error);
  }
}

}  // namespace

std::optional<fs::path> cache_folder() {
  const std::optional<fs::path> wanted = wanted_folder();
  if (!wanted) return std::nullopt;
  std::error_code error;
  fs::create_directories(*wanted, error);
  const fs::path folder = fs::absolute(*wanted / "kernels", error);
  mkdir(folder.c_str(), S_IRWXU);
  // What lies here gets loaded as code.
  struct stat status;
  const bool is_private = lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
                          (status.st_uid == geteuid() || status.st_uid == 0) &&
                          (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  return is_private ? std::optional(folder) : std::nullopt;
}

std::optional<std::string> read_file(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(path, error)) return std::nullopt;  // opening a pipe would block
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::optional<CacheEntry> read_cache(std::string_view key, std::string_view extension) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return std::nullopt;
  fs::path path = *folder / digest(key).append(extension);
  std::optional<std::string> bytes = read_file(path);
  if (!bytes || bytes->size() < key.size() + kDigestLength) return std::nullopt;
  const std::string_view payload = std::string_view(*bytes).substr(0, bytes->size() - key.size() - kDigestLength);
  if (!bytes->ends_with(std::string(key) + digest(payload))) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);  // marks it as used, if the cache may be written
  return CacheEntry{std::move(path), std::string(payload)};
}

bool write_cache(std::string_view key, std::string_view extension, std::string_view payload) {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return false;
  std::string temporary = *folder / "partial-XXXXXX";
  const int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0) return false;
  fchmod(file, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);  // the folder's mode decides who may read
  const std::string bytes = std::string(payload).append(key).append(digest(payload));
  const bool written = write(file, bytes.data(), bytes.size()) == std::ssize(bytes);
  const bool closed = close(file) == 0;
  const fs::path path = *folder / digest(key).append(extension);
  const bool stored = written && closed && std::rename(temporary.c_str(), path.c_str()) == 0;
  if (!stored) unlink(temporary.c_str());
  trim(*folder, bytes.size());
  return stored;
}

}  // namespace torchscribe::kernels
