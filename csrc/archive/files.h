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

Buffer map_file(const std::string& path);  // copy-on-write; a pipe is read instead
Buffer copy_bytes(std::string_view bytes);

using Sink = std::function<void(std::string_view)>;

// Writes a temporary file beside `path` and renames it, so that a failure leaves the old file whole.
void replace_file(const std::string& path, const std::function<void(const Sink&)>& produce);

}  // namespace torchscribe
