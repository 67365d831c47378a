#include "api/run/npy.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <regex>

#include "archive/files.h"
#include "archive/safetensors.h"
#include "values/value.h"

namespace torchscribe::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64, kLongestHeader = 1024;

struct Code {
  std::string_view text;
  c10::ScalarType dtype;
};
constexpr Code kCodes[] = {{"b1", c10::kBool},         {"u1", c10::kByte},          {"i1", c10::kChar},
                           {"u2", c10::kUInt16},       {"i2", c10::kShort},         {"u4", c10::kUInt32},
                           {"i4", c10::kInt},          {"u8", c10::kUInt64},        {"i8", c10::kLong},
                           {"f2", c10::kHalf},         {"f4", c10::kFloat},         {"f8", c10::kDouble},
                           {"c8", c10::kComplexFloat}, {"c16", c10::kComplexDouble}};

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

std::string field(const std::string& header, const std::string& pattern) {
  std::smatch found;
  require(std::regex_search(header, found, std::regex(pattern)), "it holds no plain array of numbers");
  return found[1];
}

// Takes the header off the front.
std::string take_header(std::string_view& bytes) {
  require(bytes.starts_with(kMagic) && bytes.size() >= 12, "it is not a .npy file");
  const size_t width = bytes[kMagic.size()] == 1 ? 2 : 4, start = kMagic.size() + 2 + width;
  size_t length = 0;
  bytes.copy(reinterpret_cast<char*>(&length), width, start - width);
  require(length <= bytes.size() - start, "it is cut short");
  const std::string header(bytes.substr(start, std::min(length, kLongestHeader)));
  bytes.remove_prefix(start + length);
  return header;
}

at::Tensor parse(std::string_view bytes) {
  const std::string header = take_header(bytes), type = field(header, R"('descr': *'([<>|=]\w+)')");
  const Code* code = std::ranges::find(kCodes, std::string_view(type).substr(1), &Code::text);
  require(code != std::end(kCodes), "PyTorch has no dtype '" + type + "'");
  const bool by_columns = field(header, "'fortran_order': *(True|False)") == "True";
  const std::string shape = field(header, R"('shape': *\(((\d{1,18}(, *|(?=\))))*)\))");
  std::vector<int64_t> sizes, dims;
  double count = 1;
  const std::regex number(R"(\d+)");
  for (std::sregex_iterator size(shape.begin(), shape.end(), number); size != std::sregex_iterator(); ++size) {
    dims.insert(dims.begin(), std::ssize(sizes));
    count *= sizes.emplace_back(std::stoll(size->str()));
  }
  require(count * c10::elementSize(code->dtype) == bytes.size(), "its length does not fit its shape");
  if (by_columns) std::ranges::reverse(sizes);
  const at::Tensor tensor = at::empty(sizes, at::dtype(code->dtype));
  char* data = static_cast<char*>(tensor.data_ptr());
  bytes.copy(data, bytes.size());
  const size_t width = c10::elementSize(c10::toRealValueType(code->dtype));
  for (size_t at = 0; type[0] == '>' && at < bytes.size(); at += width) std::reverse(data + at, data + at + width);
  return by_columns ? tensor.permute(dims) : tensor;
}

}  // namespace

at::Tensor load(const std::string& path) try {
  return parse(read_whole_file(path).view());
} catch (const std::runtime_error& error) {
  throw std::runtime_error("cannot read " + path + ": " + error.what());
}

void save(const at::Tensor& tensor, const std::string& path) try {
  const Code* code = std::ranges::find(kCodes, tensor.scalar_type(), &Code::dtype);
  require(code != std::end(kCodes), "NumPy has no " + str(tensor.scalar_type()));
  std::string header = c10::str("{'descr': '<", code->text, "', 'fortran_order': False, 'shape': (");
  for (int64_t size : tensor.sizes()) header += c10::str(size, ", ");
  header += ")}";
  header.append(kAlignment - (kMagic.size() + 4 + header.size()) % kAlignment - 1, ' ') += '\n';
  const char lead[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  const at::Tensor plain = safetensors::in_plain_memory(tensor);
  replace_file(path, [&](const Sink& sink) {
    sink(kMagic), sink({lead, sizeof lead}), sink(header);
    sink({static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
  });
} catch (const std::runtime_error& error) {
  throw std::runtime_error("cannot write " + path + ": " + error.what());
}

}  // namespace torchscribe::npy
