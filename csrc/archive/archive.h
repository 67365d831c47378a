// Reads and writes .scribe files, which docs/file-format.md describes. Every failure is an ArchiveError.
#pragma once

#include <c10/core/Device.h>
#include <torchscribe/error.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/executable.h"

namespace torchscribe {

using ExtraFiles = std::map<std::string, std::string>;  // name to content

struct LoadOptions {
  std::optional<c10::Device> device;  // for every tensor; otherwise each goes where it was saved from
  bool verify = true;                 // false skips the checksum of the weights
  bool map = false;                   // the weights stay in the file, which must then not change
};

struct Archive {
  std::shared_ptr<Executable> executable;
  ExtraFiles extra_files;
};

// Replaces the file at `path` in one step, or leaves it as it was.
void save_archive(const Executable& executable, const std::string& path, const ExtraFiles& extra_files);
// Calls `write` with the file's bytes in order, once it is known that the program can be saved.
void write_archive(const Executable& executable, const ExtraFiles& extra_files,
                   const std::function<void(std::string_view)>& write);

Archive load_archive(const std::string& path, const LoadOptions& options);
// Copies what it needs of `bytes`.
Archive read_archive(std::string_view bytes, const LoadOptions& options);

}  // namespace torchscribe
