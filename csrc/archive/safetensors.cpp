#include "archive/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/core/CPUAllocator.h>
#include <torchscribe/error.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "values/fast_tensors.h"

#include "values/value.h"

namespace torchscribe::safetensors {
namespace {

constexpr size_t kLengthSize = sizeof(uint64_t);
constexpr size_t kMaxHeaderSize = 100'000'000;  // the format's own limit
// Each item of the JSON, or of the text inside it, takes some tens of bytes of memory once it is parsed.
constexpr int64_t kMaxHeaderItems = 8'000'000;
constexpr size_t kDataAlignment = 64;

struct DtypeName {
  c10::ScalarType dtype;
  std::string_view name;
};

constexpr DtypeName kDtypes[] = {
    {c10::kBool, "BOOL"},
    {c10::kByte, "U8"},
    {c10::kChar, "I8"},
    {c10::kUInt16, "U16"},
    {c10::kShort, "I16"},
    {c10::kUInt32, "U32"},
    {c10::kInt, "I32"},
    {c10::kUInt64, "U64"},
    {c10::kLong, "I64"},
    {c10::kHalf, "F16"},
    {c10::kBFloat16, "BF16"},
    {c10::kFloat, "F32"},
    {c10::kDouble, "F64"},
    {c10::kComplexFloat, "C64"},
    {c10::kFloat8_e5m2, "F8_E5M2"},
    {c10::kFloat8_e4m3fn, "F8_E4M3"},
    {c10::kFloat8_e5m2fnuz, "F8_E5M2FNUZ"},
    {c10::kFloat8_e4m3fnuz, "F8_E4M3FNUZ"},
    {c10::kFloat8_e8m0fnu, "F8_E8M0"},
    {c10::kFloat4_e2m1fn_x2, "F4"},
};

// PyTorch counts the pairs of such numbers along the last dimension, and the file counts the numbers.
std::vector<int64_t> shape_in_file(const Entry& entry) {
  std::vector<int64_t> shape = entry.shape;
  if (entry.dtype != c10::kFloat4_e2m1fn_x2) return shape;
  if (shape.empty()) throw ArchiveError("safetensors has no 0-d float4_e2m1fn_x2 for '" + entry.name + "'");
  shape.back() *= 2;
  return shape;
}

const DtypeName* find_dtype(c10::ScalarType dtype) { return std::ranges::find(kDtypes, dtype, &DtypeName::dtype); }

Entry parse_entry(const std::string& name, const Json& record, std::string_view data) {
  const std::string& dtype = record["dtype"].string();
  const DtypeName* known = std::ranges::find(kDtypes, dtype, &DtypeName::name);
  if (known == std::end(kDtypes)) throw ArchiveError("the tensor '" + name + "' has the unknown dtype " + dtype);
  Entry entry{name, known->dtype, record["shape"].integers()};
  if (entry.dtype == c10::kFloat4_e2m1fn_x2) {
    if (entry.shape.empty() || entry.shape.back() % 2) {
      throw ArchiveError("the tensor '" + name + "' has an odd number of F4 in a row, and PyTorch holds them in pairs");
    }
    entry.shape.back() /= 2;
  }

  auto size = static_cast<int64_t>(c10::elementSize(entry.dtype));
  bool valid = true;
  for (int64_t extent : entry.shape) valid &= extent >= 0 && !__builtin_mul_overflow(size, extent, &size);
  const std::vector<int64_t> offsets = record["data_offsets"].integers();
  if (!valid || offsets.size() != 2 || offsets[0] < 0 || offsets[1] < offsets[0] || offsets[1] - offsets[0] != size) {
    throw ArchiveError("it is damaged: the offsets of the tensor '" + name + "' do not fit its shape");
  }
  if (static_cast<size_t>(offsets[1]) > data.size()) {
    throw ArchiveError("it is cut short: the tensor '" + name + "' ends after the end of the file");
  }
  entry.bytes = data.substr(offsets[0], size);
  return entry;
}

void check_coverage(const std::vector<Entry>& entries, std::string_view data) {
  const char* expected = data.data();
  for (const Entry& entry : entries) {
    if (entry.bytes.data() != expected) {
      throw ArchiveError("it is damaged: there is a gap or an overlap before the tensor '" + entry.name + "'");
    }
    expected += entry.bytes.size();
  }
  if (expected != data.data() + data.size()) throw ArchiveError("it is damaged: there are bytes after the last tensor");
}

void check_item_count(std::string_view header) {
  const auto starts_item = [](char c) { return c == ',' || c == '[' || c == '{' || c == '('; };
  if (std::ranges::count_if(header, starts_item) > kMaxHeaderItems) {
    throw ArchiveError("its header passes the limit of " + std::to_string(kMaxHeaderItems) + " items");
  }
}

std::string_view find_header(std::string_view bytes) {
  if (bytes.empty()) throw ArchiveError("it is empty");
  if (bytes.starts_with("PK\3\4")) {
    throw ArchiveError("it is not a safetensors file but a zip archive, such as torch.save and torch.jit.save write");
  }
  if (bytes.size() <= kLengthSize) throw ArchiveError("it is cut short, or is not a safetensors file");
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthSize);
  if (bytes[kLengthSize] != '{' || length > UINT32_MAX) throw ArchiveError("it is not a safetensors file");
  if (length > bytes.size() - kLengthSize) {
    throw ArchiveError("it is cut short: the header ends after the end of the file");
  }
  if (length > kMaxHeaderSize) throw ArchiveError("its header passes safetensors' limit of 100 MB");
  check_item_count(bytes.substr(kLengthSize, length));
  return bytes.substr(kLengthSize, length);
}

}  // namespace

bool has_dtype(c10::ScalarType dtype) { return find_dtype(dtype) != std::end(kDtypes); }

c10::Storage File::storage(const Entry& entry) const {
  return borrowed_storage({buffer.data, const_cast<char*>(entry.bytes.data())}, entry.bytes.size());
}

File parse(Buffer buffer) {
  File file{.buffer = buffer, .header = find_header(buffer.view()), .metadata = Json::Object()};
  const std::string_view data = buffer.view().substr(kLengthSize + file.header.size());
  Json header;
  try {
    header = Json::parse(file.header);
  } catch (const ArchiveError& error) {
    throw ArchiveError(std::string("its header is damaged: ") + error.what());
  }
  for (const auto& [name, record] : header.object()) {
    if (name != kMetadataKey) {
      file.entries.push_back(parse_entry(name, record, data));
    } else if (!record.is_null()) {
      file.metadata = record.object();
    }
  }
  std::ranges::stable_sort(file.entries, {}, [](const Entry& e) { return std::pair(e.bytes.data(), e.bytes.size()); });
  check_coverage(file.entries, data);
  return file;
}

void arrange(std::vector<Entry>& entries) {
  // Among entries of one element size, those of whole cache lines go first, so that they start on one.
  std::ranges::stable_sort(entries, std::greater(), [](const Entry& entry) {
    return std::pair(std::max(entry.alignment, c10::elementSize(entry.dtype)),
                     entry.bytes.size() % kDataAlignment == 0);
  });
}

std::string make_header(const Json::Object& metadata, const std::vector<Entry>& entries) {
  Json::Object members;
  if (!metadata.empty()) members.emplace_back(kMetadataKey, metadata);
  size_t offset = 0;
  for (const Entry& entry : entries) {
    members.emplace_back(entry.name, Json::Object{{"dtype", find_dtype(entry.dtype)->name},
                                                  {"shape", Json::array_of(shape_in_file(entry))},
                                                  {"data_offsets", Json::Array{offset, offset + entry.bytes.size()}}});
    offset += entry.bytes.size();
  }
  std::string header = Json(std::move(members)).dump();
  header.append(-(kLengthSize + header.size()) % kDataAlignment, ' ');
  if (header.size() > kMaxHeaderSize) throw ArchiveError("its header would pass safetensors' limit of 100 MB");
  check_item_count(header);
  return header;
}

void write(std::string_view header, const std::vector<Entry>& entries, const Sink& sink) {
  const uint64_t length = header.size();
  sink({reinterpret_cast<const char*>(&length), kLengthSize});
  sink(header);
  for (const Entry& entry : entries) sink(entry.bytes);
}

Tensors load_tensors(const std::string& path) try {
  const File file = parse(read_whole_file(path));
  Tensors tensors;
  for (const Entry& entry : file.entries) {  // copied, because other writers need not align them
    at::Tensor tensor = at::empty(entry.shape, at::dtype(entry.dtype));
    entry.bytes.copy(static_cast<char*>(tensor.data_ptr()), entry.bytes.size());
    tensors.emplace_back(entry.name, std::move(tensor));
  }
  return tensors;
} catch (const ArchiveError& error) {
  throw ArchiveError("cannot read " + path + ": " + error.what());
}

at::Tensor in_plain_memory(const at::Tensor& tensor) {
  return tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous();
}

void save_tensors(const Tensors& tensors, const std::string& path, const Json::Object& metadata) try {
  std::vector<at::Tensor> owners;
  std::vector<Entry> entries;
  std::set<std::string_view> names;
  for (const auto& [name, tensor] : tensors) {
    if (!names.insert(name).second) throw ArchiveError("two tensors are named '" + name + "'");
    if (!has_dtype(tensor.scalar_type())) {
      throw ArchiveError("safetensors has no " + std::string(torch_name(tensor.scalar_type())) + " for '" + name + "'");
    }
    const at::Tensor& plain = owners.emplace_back(in_plain_memory(tensor));
    entries.push_back({name,
                       plain.scalar_type(),
                       plain.sizes().vec(),
                       {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()}});
  }
  arrange(entries);
  replace_file(path, [&](const Sink& sink) { write(make_header(metadata, entries), entries, sink); });
} catch (const ArchiveError& error) {
  throw ArchiveError("cannot write " + path + ": " + error.what());
}

}  // namespace torchscribe::safetensors
