// Reading and replacing files. Every failure is an ArchiveError that gives the system's reason.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace torchscribe {

// Private, writable bytes, aligned for any tensor.
struct Buffer {
  std::shared_ptr<char> data;
  size_t size = 0;

  std::string_view view() const { return {data.get(), size}; }
};

// A mapping is copy-on-write, but still shows what others write to the file. A pipe is always read.
Buffer read_whole_file(const std::string& path, bool map = false);
Buffer copy_bytes(std::string_view bytes);
// Gives the pages of a part of a buffer back to the system. Nothing may read that part afterwards.
void discard(std::string_view part);

using Sink = std::function<void(std::string_view)>;

// Writes a temporary file beside `path` and renames it, so that a failure leaves the old file whole. Links are
// followed. A pipe, a device and a file that is named by its descriptor, as /dev/stdout is, are written to instead.
void replace_file(const std::string& path, const std::function<void(const Sink&)>& produce);

}  // namespace torchscribe
