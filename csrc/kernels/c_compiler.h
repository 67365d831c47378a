// Turns C into loaded code with the system's compiler.
#pragma once

#include <set>
#include <string>
#include <vector>

namespace torchscribe::kernels {

// The address of `symbol` in the source, built for this CPU or taken from the disk cache. If it can be neither, code
// that cache_c() built for a family of CPUs will do. Throws BuildError.
void* load_c(const std::string& source, const char* symbol);

// What cache_c() builds for: this CPU, and families that between them cover its whole architecture.
std::vector<std::string> cpu_targets();

// Makes sure that the disk cache holds the source, built for one of those. Throws BuildError.
void cache_c(const std::string& source, const std::string& target);

// While it lives, it notes the source that any thread passes to load_c(). There is one at a time.
class SourceLog {
 public:
  SourceLog();
  SourceLog(const SourceLog&) = delete;
  ~SourceLog();

  static bool is_open();
  std::set<std::string> sources() const;
};

}  // namespace torchscribe::kernels
