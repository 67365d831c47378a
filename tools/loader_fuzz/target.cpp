// The libFuzzer target. An input is a whole file, or its IR, records, entries and data with a NUL between them, so that
// a mutation of one part need not keep the lengths and escapes of the others. Checksums are repaired either way.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "archive/archive.h"
#include "archive/json.h"
#include "ir/text.h"
#include "system/checksum.h"

namespace {

using namespace torchscribe;

constexpr size_t kLengthSize = 8;
constexpr std::string_view kHeaderStart = R"({"__metadata__":{"torchscribe.header_checksum":")";

std::string_view take_part(std::string_view& rest) {
  const std::string_view part = rest.substr(0, rest.find('\0'));
  rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  return part;
}

std::string join_parts(std::string_view rest) {
  std::string header = std::string(kHeaderStart) + std::string(kChecksumDigits, '0') + R"(","torchscribe.version":"1")";
  header += R"(,"torchscribe.data_checksum":"","torchscribe.ir":)" + Json(take_part(rest)).dump();
  header += R"(,"torchscribe.program":)" + Json(take_part(rest)).dump() + "}";
  header += take_part(rest);
  header.append(-(kLengthSize + header.size()) % 64, ' ');
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), kLengthSize) + header + std::string(rest);
}

void repair_checksum(std::string& file) {
  const size_t digits = kLengthSize + kHeaderStart.size(), covered = digits + kChecksumDigits;
  uint64_t length = 0;
  if (file.size() < covered) return;
  std::memcpy(&length, file.data(), kLengthSize);
  if (length < covered || length > file.size() - kLengthSize) return;
  file.replace(digits, kChecksumDigits,
               checksum(std::string_view(file).substr(covered, kLengthSize + length - covered)));
}

// What has loaded must print as text that parses back to the same text.
void check_round_trip(const Program& program) {
  const std::string text = print_program(program, Locations::Keep);
  if (print_program(parse_program(text), Locations::Keep) == text) return;
  std::fprintf(stderr, "This program changes when it is printed and parsed:\n%s\n", text.c_str());
  std::abort();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  const bool is_whole = size > kLengthSize && input[kLengthSize - 1] == '\0';
  std::string file = is_whole ? std::string(input) : join_parts(input);
  repair_checksum(file);
  Archive archive;
  try {
    archive = read_archive(file, {.verify = is_whole});
  } catch (const ArchiveError&) {
    return 0;
  }
  check_round_trip(archive.executable->program());
  return 0;
}
