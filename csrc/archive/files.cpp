#include "archive/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <torchscribe/error.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <new>
#include <random>
#include <system_error>

namespace torchscribe {
namespace {

constexpr std::align_val_t kAlignment{64};

[[noreturn]] void fail(int code = errno) { throw ArchiveError(std::generic_category().message(code)); }

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) {
    if (path.find('\0') != path.npos) throw ArchiveError("the path holds a null character");
    number_ = ::open(path.c_str(), flags | O_CLOEXEC, 0666);
    if (number_ < 0) fail();
  }
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = ::write(number_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) fail();
      if (written > 0) bytes.remove_prefix(written);
    }
  }

  std::string read_all() const {
    std::string bytes;
    char piece[1 << 16];
    for (ssize_t count; (count = ::read(number_, piece, sizeof piece)) != 0;) {
      if (count < 0 && errno != EINTR) fail();
      if (count > 0) bytes.append(piece, count);
    }
    return bytes;
  }

 private:
  int number_;
};

std::string link_to(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

// A new file with no name yet, of which nothing stays if the process is killed. -1 where the system has no such files.
int open_unnamed(const std::filesystem::path& folder) {
  const int number = ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (number < 0 || ::access(link_to(number).c_str(), F_OK) == 0) return number;
  ::close(number);
  return -1;
}

}  // namespace

Buffer map_file(const std::string& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status;
  if (::fstat(file.number(), &status) < 0) fail();
  if (S_ISFIFO(status.st_mode)) return copy_bytes(file.read_all());
  if (S_ISDIR(status.st_mode)) fail(EISDIR);
  if (!S_ISREG(status.st_mode)) throw ArchiveError("it is not a regular file");
  const size_t size = status.st_size;
  if (size == 0) return {};
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.number(), 0);
  if (address == MAP_FAILED) fail();
  return {std::shared_ptr<char>(static_cast<char*>(address), [size](char* data) { ::munmap(data, size); }), size};
}

Buffer copy_bytes(std::string_view bytes) {
  const auto release = [](char* data) { ::operator delete(data, kAlignment); };
  Buffer buffer{{static_cast<char*>(::operator new(bytes.size(), kAlignment)), release}, bytes.size()};
  bytes.copy(buffer.data.get(), bytes.size());
  return buffer;
}

void replace_file(const std::string& path, const std::function<void(const Sink&)>& produce) {
  if (path.find('\0') != path.npos) throw ArchiveError("the path holds a null character");
  struct stat old;
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // a pipe or a device is written to, never replaced
    const Descriptor file(path, O_WRONLY);
    return produce([&](std::string_view bytes) { file.write(bytes); });
  }

  std::error_code error;
  const auto target = exists ? std::filesystem::canonical(path, error) : std::filesystem::path(path);
  if (error) fail(error.value());
  const auto temporary = target.parent_path() / (".torchscribe-" + std::to_string(std::random_device()()) + ".tmp");
  const int unnamed = open_unnamed(target.parent_path());
  const Descriptor file = unnamed >= 0 ? Descriptor(unnamed) : Descriptor(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (exists) ::fchmod(file.number(), old.st_mode & 0777);  // not every file system has modes
    produce([&](std::string_view bytes) { file.write(bytes); });
    if (::fsync(file.number()) < 0) fail();
    if (unnamed >= 0 &&
        ::linkat(AT_FDCWD, link_to(unnamed).c_str(), AT_FDCWD, temporary.c_str(), AT_SYMLINK_FOLLOW) < 0)
      fail();
    if (::rename(temporary.c_str(), target.c_str()) < 0) fail();
  } catch (...) {
    ::unlink(temporary.c_str());
    throw;
  }
}

}  // namespace torchscribe
