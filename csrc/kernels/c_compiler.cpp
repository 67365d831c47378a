#include "kernels/c_compiler.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/StringUtil.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

#include "kernels/backend.h"
#include "kernels/disk_cache.h"
#include "system/forking.h"

namespace torchscribe::kernels {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr auto kTimeLimit = 60s;
constexpr size_t kLongestQuote = 600;

// None of these changes a value. Without the first, a * b + c would be rounded once where eager rounds twice.
constexpr const char* kFlags = "-ffp-contract=off -fno-math-errno -O2 -std=gnu11 -w -Wno-psabi -fPIC -shared -pipe";

// What code is built for.
struct Cpu {
  const char* name;
  const char* flags;
  bool (*runs_here)() = [] { return true; };
};

// This CPU, and then families of CPUs, the most capable first.
#if defined(__x86_64__)
constexpr Cpu kCpus[] = {{"this CPU", "-march=native"},
                         {"AVX-512", "-march=x86-64 -mavx2 -mfma -mf16c -mavx512f -mavx512vl -mavx512bw -mavx512dq",
                          []() -> bool {
                            return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                                   __builtin_cpu_supports("avx512dq");
                          }},
                         {"AVX2", "-march=x86-64 -mavx2 -mfma -mf16c",
                          []() -> bool { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }},
                         {"x86-64", "-march=x86-64"}};
#elif defined(__aarch64__)
constexpr Cpu kCpus[] = {{"this CPU", "-mcpu=native"}, {"ARMv8", "-march=armv8-a"}};
#elif defined(__powerpc64__)
constexpr Cpu kCpus[] = {{"this CPU", "-mcpu=native"}};
#else
constexpr Cpu kCpus[] = {{"this CPU", ""}};
#endif
constexpr const Cpu& kThisCpu = kCpus[0];

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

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

std::string find_compiler() {
  const std::string chosen = from_environment("TORCHSCRIBE_CC");
  const Words names = chosen.empty() ? Words{"cc", "gcc", "clang"} : Words{chosen};
  for (const std::string& name : names) {
    if (std::optional<std::string> program = find_program(name)) return *program;
  }
  if (chosen.empty()) throw NoCompiler("there is no C compiler. Install one, or name one in TORCHSCRIBE_CC");
  throw BuildError("there is no C compiler '" + chosen + "'");
}

// The user's own come last, so that they win. They may ask for this CPU's instructions, so a family does without.
std::string flags_for(const Cpu& target) {
  if (&target != &kThisCpu) return c10::str(kFlags, " ", target.flags);
  const std::string chosen = from_environment("TORCHSCRIBE_CFLAGS");
  const bool names_cpu = chosen.find("-march=") != std::string::npos;  // which in GCC 8 does not undo `native`
  return c10::str(kFlags, " ", names_cpu ? "" : target.flags, " ", chosen);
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

// It leaves out the compiler, which the machine that reads the entry need not have. The flags fix what the code does.
std::string cache_key(const Cpu& target, const std::string& source) {
  static const std::string cpu = describe_cpu();
  return flags_for(target) + "\n" + (&target == &kThisCpu ? cpu : "") + source;
}

// A private folder that is removed with all it holds.
class Scratch {
 public:
  Scratch() {
    std::error_code error;
    const fs::path parents[] = {cache_folder().value_or(""), fs::temp_directory_path(error), "/dev/shm",
                                from_environment("XDG_RUNTIME_DIR"), "/var/tmp"};
    for (const fs::path& parent : parents) {
      std::string name = parent / "torchscribe-XXXXXX";
      if (parent.empty() || !mkdtemp(name.data())) continue;
      path_ = fs::absolute(name, error);
      return;
    }
    throw BuildError("neither the kernel cache nor any temporary folder can be written");
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() {
    std::error_code error;
    fs::remove_all(path_, error);
  }
  fs::path operator/(const char* name) const { return path_ / name; }

  fs::path write(const char* name, const std::string& bytes) const {
    const fs::path path = path_ / name;
    if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush))
      throw BuildError("cannot write " + path.string());
    return path;
  }

 private:
  fs::path path_;
};

pid_t start(Words command, const fs::path& log) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  // The compiler's own temporary files go beside the log, since /tmp may be read-only.
  std::string temporary = "TMPDIR=" + log.parent_path().string();
  std::vector<char*> variables = {temporary.data()};
  for (char** variable = environ; *variable; ++variable) {
    if (!std::string_view(*variable).starts_with("TMPDIR=")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);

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
  const int error = posix_spawn(&child, arguments[0], &files, &attributes, arguments.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) throw BuildError("cannot start " + command.front() + ": " + std::strerror(error));
  return child;
}

std::chrono::seconds time_limit() {
  const int chosen = std::atoi(from_environment("TORCHSCRIBE_CC_TIMEOUT").c_str());
  return chosen > 0 ? std::chrono::seconds(chosen) : kTimeLimit;
}

void run(const Words& command, const fs::path& log) {
  // A model has many kernels, and must not wait for each in turn.
  static std::atomic<bool> has_hung = false;
  const std::chrono::seconds limit = time_limit();
  const BuildError too_slow(command.front() + " did not finish in " + std::to_string(limit.count()) + " seconds");
  if (has_hung) throw too_slow;
  const pid_t child = start(command, log);
  const auto deadline = std::chrono::steady_clock::now() + limit;
  // If the host ignores SIGCHLD the status is lost. A failure then shows when the result is loaded.
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(-child, SIGKILL);
      waitpid(child, &status, 0);
      has_hung = true;
      throw too_slow;
    }
    std::this_thread::sleep_for(1ms);
  }
  if (status == 0) return;
  std::string quote = read_file(log).value_or("").substr(0, kLongestQuote);
  std::erase_if(quote, [](unsigned char c) { return c >= 0x80; });  // a cut may split a character
  throw BuildError(command.front() + " failed: " + quote);
}

// Loading a library that is cut short would end the process. Its table of sections comes last.
bool is_whole_library(const std::string& bytes) {
  ElfW(Ehdr) header;
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG)) return false;
  std::memcpy(&header, bytes.data(), sizeof header);
  return header.e_shoff <= bytes.size() && size_t{header.e_shnum} * header.e_shentsize <= bytes.size() - header.e_shoff;
}

std::string build(const std::string& source, const Cpu& target) {
  Words command = split(flags_for(target), ' ');
  command.insert(command.begin(), find_compiler());
  const Scratch scratch;
  command.insert(command.end(), {scratch.write("kernel.c", source), "-o", scratch / "kernel.so", "-lm"});
  run(command, scratch / "log");
  std::string library = read_file(scratch / "kernel.so").value_or("");
  if (!is_whole_library(library)) throw BuildError(command.front() + " reported no error, but built no library");
  return library;
}

void* open_symbol(const fs::path& library, const char* symbol) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* address = handle ? dlsym(handle, symbol) : nullptr) return address;
  const char* cause = dlerror();
  throw BuildError(std::string("cannot load a kernel: ") + (cause ? cause : "no reason given"));
}

// Needs no folder, and so none that may be written or that code may run from.
void* open_from_memory(const std::string& library, const char* symbol) {
  const int file = memfd_create("torchscribe-kernel", MFD_CLOEXEC);
  if (file < 0) throw BuildError("cannot make a file in memory");
  const auto close_file = c10::make_scope_exit([&] { close(file); });
  if (write(file, library.data(), library.size()) != std::ssize(library))
    throw BuildError("cannot fill a file in memory");
  // The loader knows a library by its path, and numbers of descriptors come again. So each spells its path another way.
  static std::atomic<uint64_t> loaded = 0;
  std::string path = "/proc/self/fd/";
  for (uint64_t count = ++loaded; count; count /= 2) path += count % 2 ? "./" : ".//";
  return open_symbol(path + std::to_string(file), symbol);
}

// Nothing can write into this copy while the code is mapped, as `cp` would into an entry of the cache.
void* open_copy(const std::string& library, const char* symbol) try {
  return open_from_memory(library, symbol);
} catch (const BuildError&) {
  return open_symbol(Scratch().write("kernel.so", library), symbol);
}

// Null if the cache has nothing that loads.
void* open_cached(const std::string& source, const Cpu& target, const char* symbol) {
  const std::optional<CacheEntry> entry = read_cache(cache_key(target, source), ".so");
  if (!entry) return nullptr;
  for (const bool in_place : {false, true}) {  // there may be nowhere to write a copy
    try {
      return in_place ? open_symbol(entry->path, symbol) : open_copy(entry->payload, symbol);
    } catch (const BuildError&) {
    }
  }
  return nullptr;
}

std::atomic<bool> log_is_open = false;
Mutex log_mutex;
std::set<std::string> logged_sources;

}  // namespace

void* load_c(const std::string& source, const char* symbol) {
  if (log_is_open) {
    const std::lock_guard lock(log_mutex);
    logged_sources.insert(source);
  }
  if (void* address = open_cached(source, kThisCpu, symbol)) return address;
  try {
    const std::string library = build(source, kThisCpu);
    void* address = open_copy(library, symbol);
    write_cache(cache_key(kThisCpu, source), ".so", library);
    return address;
  } catch (const BuildError& error) {
    for (const Cpu& family : std::span(kCpus).subspan(1)) {
      if (void* address = family.runs_here() ? open_cached(source, family, symbol) : nullptr) return address;
    }
    if (cache_folder() || dynamic_cast<const NoCompiler*>(&error)) throw;
    throw BuildError(std::string(error.what()) + " (and the kernel cache is missing, or others can write to it)");
  }
}

std::vector<std::string> cpu_targets() {
  std::vector<std::string> names;
  for (const Cpu& target : kCpus) names.push_back(target.name);
  return names;
}

void cache_c(const std::string& source, const std::string& name) {
  const Cpu* target = std::ranges::find(kCpus, name, &Cpu::name);
  if (target == std::end(kCpus)) throw BuildError("there is no target '" + name + "'");
  const std::string key = cache_key(*target, source);
  if (!read_cache(key, ".so") && !write_cache(key, ".so", build(source, *target))) {
    throw BuildError("the kernel cache cannot be written, or others than its owner can write to it");
  }
}

SourceLog::SourceLog() {
  if (log_is_open.exchange(true)) throw std::logic_error("a SourceLog is open already");
  const std::lock_guard lock(log_mutex);
  logged_sources.clear();
}

SourceLog::~SourceLog() { log_is_open = false; }

bool SourceLog::is_open() { return log_is_open; }

std::set<std::string> SourceLog::sources() const {
  const std::lock_guard lock(log_mutex);
  return logged_sources;
}

}  // namespace torchscribe::kernels
