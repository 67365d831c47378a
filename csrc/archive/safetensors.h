// The safetensors container: an 8-byte length, a JSON header, and the entries' bytes with no gaps.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

#include "archive/files.h"
#include "archive/json.h"

namespace torchscribe::safetensors {

inline constexpr std::string_view kMetadataKey = "__metadata__";

struct Entry {
  std::string name;
  c10::ScalarType dtype = c10::kByte;
  std::vector<int64_t> shape;
  std::string_view bytes;
  size_t alignment = 1;  // when writing: a power of two that divides the size
};

struct File {
  Buffer buffer;
  std::string_view header;
  Json metadata;               // an object
  std::vector<Entry> entries;  // in the order of their bytes

  // Shares the entry's bytes, and keeps the buffer alive.
  c10::Storage storage(const Entry& entry) const;
};

bool has_dtype(c10::ScalarType dtype);

// Checks every length and offset. Throws ArchiveError.
File parse(Buffer buffer);

// Puts entries in an order in which each is aligned, though there are no gaps between them.
void arrange(std::vector<Entry>& entries);
// The JSON header for entries in that order, padded so that their bytes start at a multiple of 64.
std::string make_header(const Json::Object& metadata, const std::vector<Entry>& entries);
void write(std::string_view header, const std::vector<Entry>& entries, const Sink& sink);

// Plain files of named tensors, as torchscribe-run reads and writes.
at::Tensor in_plain_memory(const at::Tensor& tensor);  // dense, row-major and on the CPU
using Tensors = std::vector<std::pair<std::string, at::Tensor>>;
Tensors load_tensors(const std::string& path);
void save_tensors(const Tensors& tensors, const std::string& path, const Json::Object& metadata = {});

}  // namespace torchscribe::safetensors
