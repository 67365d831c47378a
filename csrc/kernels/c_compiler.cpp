#include "kernels/c_compiler.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include "kernels/backend.h"
#include "kernels/disk_cache.h"

namespace torchscribe::kernels {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr auto kTimeLimit = 120s;
constexpr size_t kLongestQuote = 600;

// None of these changes a value. Without the first, a * b + c would be rounded once where eager rounds twice.
constexpr const char* kFlags =
    "-ffp-contract=off -fno-math-errno -O2 -std=gnu11 -w -Wno-psabi -fPIC -shared -pipe "
#if defined(__x86_64__)
    "-march=native";
#elif defined(__aarch64__) || defined(__powerpc64__)
    "-mcpu=native";
#else
    "";
#endif

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) {
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

bool is_program(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error) && access(path.c_str(), X_OK) == 0;
}

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_program(name) ? std::optional(name) : std::nullopt;
  const char* search = std::getenv("PATH");
  for (const std::string& folder : split(search ? search : "/usr/bin:/bin", ':')) {
    if (is_program(fs::path(folder) / name)) return fs::path(folder) / name;
  }
  return std::nullopt;
}

// The program and its flags. The user's own come last, so that they win.
Words find_command() {
  const char* chosen = std::getenv("TORCHSCRIBE_CC");
  const char* extra = std::getenv("TORCHSCRIBE_CFLAGS");
  const Words names = chosen && *chosen ? Words{chosen} : Words{"cc", "gcc", "clang"};
  for (const std::string& name : names) {
    if (std::optional<std::string> program = find_program(name)) {
      Words command = {*program};
      for (const char* flags : {kFlags, extra ? extra : ""})
        std::ranges::move(split(flags, ' '), std::back_inserter(command));
      return command;
    }
  }
  throw BuildError("there is no C compiler '" + names.front() + "'. Install one, or name one in TORCHSCRIBE_CC");
}

// What decides the meaning of -march=native, since machines may share a home folder.
std::string describe_cpu() {
  std::string description;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const char* field : {"vendor_id", "cpu family", "model", "flags", "Features", "CPU ", "isa", "cpu\t"}) {
      if (line.starts_with(field)) description += line + "\n";
    }
  }
  return description;
}

// The compiler is known by its file, which costs less than asking it for its version.
std::string cache_key(const Words& command, const std::string& source) {
  static const std::string cpu = describe_cpu();
  struct stat status = {};
  stat(command.front().c_str(), &status);
  std::string key = std::to_string(status.st_size) + " " + std::to_string(status.st_mtime);
  for (const std::string& word : command) key += " " + word;
  return key + "\n" + cpu + source;
}

// A private folder that is removed with all it holds.
class Scratch {
 public:
  Scratch() {
    std::error_code error;
    // The cache comes first, because temporary folders are often mounted so that nothing can be loaded from them.
    for (const fs::path& parent : {cache_folder().value_or(""), fs::temp_directory_path(error)}) {
      std::string name = parent / "torchscribe-XXXXXX";
      if (parent.empty() || !mkdtemp(name.data())) continue;
      path_ = fs::absolute(name, error);
      return;
    }
    throw BuildError("neither the kernel cache nor the temporary folder can be written");
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    std::error_code error;
    fs::remove_all(path_, error);
  }
  fs::path operator/(const char* name) const { return path_ / name; }

 private:
  fs::path path_;
};

pid_t start(Words command, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // In a group of its own, so that a time-out also ends the programs that the compiler has started.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw BuildError("cannot start " + command.front() + ": " + std::strerror(error));
  return child;
}

void run(const Words& command, const fs::path& log) {
  const pid_t child = start(command, log);
  const auto deadline = std::chrono::steady_clock::now() + kTimeLimit;
  // If the host ignores SIGCHLD the status is lost. A failure then shows when the result is loaded.
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      throw BuildError(command.front() + " did not finish in " + std::to_string(kTimeLimit.count()) + " seconds");
    }
    std::this_thread::sleep_for(1ms);
  }
  if (status == 0) return;
  std::string quote = read_file(log).value_or("").substr(0, kLongestQuote);
  std::erase_if(quote, [](unsigned char c) { return c >= 0x80; });  // a cut may split a character
  throw BuildError(command.front() + " failed: " + quote);
}

void* open_symbol(const fs::path& library, const char* symbol) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  return handle ? dlsym(handle, symbol) : nullptr;
}

}  // namespace

void* load_c(const std::string& source, const char* symbol) {
  Words command = find_command();
  const std::string key = cache_key(command, source);
  if (const std::optional<CacheEntry> entry = read_cache(key, ".so")) {
    if (void* address = open_symbol(entry->path, symbol)) return address;
  }

  const Scratch scratch;
  const fs::path input = scratch / "kernel.c", library = scratch / "kernel.so";
  if (!(std::ofstream(input) << source << std::flush)) throw BuildError("cannot write " + input.string());
  command.insert(command.end(), {input, "-o", library, "-lm"});
  run(command, scratch / "log");
  void* address = open_symbol(library, symbol);
  if (!address) {
    const char* cause = dlerror();
    throw BuildError("cannot load what " + command.front() + " built: " + (cause ? cause : "no reason given"));
  }
  if (const std::optional<std::string> built = read_file(library)) write_cache(key, ".so", *built);
  return address;
}

}  // namespace torchscribe::kernels
