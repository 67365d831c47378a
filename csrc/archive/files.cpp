#include "archive/files.h"

#include <ATen/Parallel.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <torchscribe/error.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <new>
#include <random>
#include <system_error>

namespace torchscribe {
namespace {

namespace fs = std::filesystem;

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
int open_unnamed(const fs::path& folder) {
  const int number = ::open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (number < 0 || ::access(link_to(number).c_str(), F_OK) == 0) return number;
  ::close(number);
  return -1;
}

Buffer map_memory(size_t size, int flags, int descriptor) {
  void* address = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | flags, descriptor, 0);
  if (address == MAP_FAILED) fail();
  return {std::shared_ptr<char>(static_cast<char*>(address), [size](char* data) { ::munmap(data, size); }), size};
}

Buffer read_into_memory(const Descriptor& file, size_t size) {
  constexpr int64_t kBytesForThread = 16 << 20;
  const Buffer buffer = map_memory(size, MAP_ANONYMOUS, -1);
  ::madvise(buffer.data.get(), size, MADV_HUGEPAGE);  // page faults would take longer than the copy
  at::parallel_for(0, size, kBytesForThread, [&](int64_t at, int64_t end) {
    while (at < end) {
      const ssize_t count = ::pread(file.number(), buffer.data.get() + at, end - at, at);
      if (count == 0) throw ArchiveError("it was cut short while it was being read");
      if (count < 0 && errno != EINTR) fail();
      if (count > 0) at += count;
    }
  });
  return buffer;
}

// The number of the descriptor that the path names, if it is in this process's folder of them.
std::optional<int> descriptor_named(const fs::path& path) {
  std::error_code error;
  const std::string name = path.filename();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  const bool is_ours = number >= 0 && fs::equivalent(path.parent_path(), "/proc/self/fd", error);
  return is_ours ? std::optional(number) : std::nullopt;
}

// The end of a chain of links, which need not exist yet.
fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; !descriptor_named(path) && fs::is_symlink(path, error); ++links) {
    if (links == kMostLinks) fail(ELOOP);
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

// Makes a rename last through a power cut. Not every file system can.
void flush_folder(const fs::path& folder) {
  const Descriptor entries(::open(folder.empty() ? "." : folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  ::fsync(entries.number());
}

}  // namespace

Buffer read_whole_file(const std::string& path, bool map) {
  const Descriptor file(path, O_RDONLY);
  struct stat status;
  if (::fstat(file.number(), &status) < 0) fail();
  if (S_ISFIFO(status.st_mode)) return copy_bytes(file.read_all());
  if (S_ISDIR(status.st_mode)) fail(EISDIR);
  if (!S_ISREG(status.st_mode)) throw ArchiveError("it is not a regular file");
  if (status.st_size == 0) return {};
  return map ? map_memory(status.st_size, MAP_NORESERVE, file.number()) : read_into_memory(file, status.st_size);
}

Buffer copy_bytes(std::string_view bytes) {
  const auto release = [](char* data) { ::operator delete(data, kAlignment); };
  Buffer buffer{{static_cast<char*>(::operator new(bytes.size(), kAlignment)), release}, bytes.size()};
  bytes.copy(buffer.data.get(), bytes.size());
  return buffer;
}

void discard(std::string_view part) {
  const uintptr_t page = ::getpagesize(), start = reinterpret_cast<uintptr_t>(part.data());
  const uintptr_t first = (start + page - 1) / page * page, end = (start + part.size()) / page * page;
  if (first < end) ::madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
}

void replace_file(const std::string& path, const std::function<void(const Sink&)>& produce) {
  if (path.find('\0') != path.npos) throw ArchiveError("the path holds a null character");
  const fs::path target = follow_links(path);
  const std::optional<int> named = descriptor_named(target);
  struct stat old;
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (named || (exists && !S_ISREG(old.st_mode))) {
    const Descriptor file = named ? Descriptor(::fcntl(*named, F_DUPFD_CLOEXEC, 0)) : Descriptor(path, O_WRONLY);
    return produce([&](std::string_view bytes) { file.write(bytes); });
  }
  if (exists && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) < 0) fail();  // a rename would not mind

  const auto temporary = target.parent_path() / (".torchscribe-" + std::to_string(std::random_device()()) + ".tmp");
  const int unnamed = open_unnamed(target.parent_path());
  const Descriptor file = unnamed >= 0 ? Descriptor(unnamed) : Descriptor(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (exists) {  // as far as the user's rights and the file system go
      std::ignore = ::fchown(file.number(), old.st_uid, old.st_gid);
      ::fchmod(file.number(), old.st_mode & 0777);
    }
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
  flush_folder(target.parent_path());
}

}  // namespace torchscribe
