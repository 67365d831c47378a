#include "system/checksum.h"

#include <ATen/Parallel.h>

#include <bit>
#include <cstdint>
#include <cstring>
#include <vector>

namespace torchscribe {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr size_t kPieceSize = 4 << 20;

constexpr uint64_t kPrime1 = 0x9E3779B185EBCA87, kPrime2 = 0xC2B2AE3D27D4EB4F, kPrime3 = 0x165667B19E3779F9,
                   kPrime4 = 0x85EBCA77C2B2AE63, kPrime5 = 0x27D4EB2F165667C5;

template <typename Word>
uint64_t take(std::string_view& bytes) {
  Word word;
  std::memcpy(&word, bytes.data(), sizeof word);
  bytes.remove_prefix(sizeof word);
  return word;
}

uint64_t mix(uint64_t lane, uint64_t word) { return std::rotl(lane + word * kPrime2, 31) * kPrime1; }

uint64_t xxh64(std::string_view bytes) {
  const uint64_t length = bytes.size();
  uint64_t hash = kPrime5;
  if (length >= 32) {
    uint64_t a = kPrime1 + kPrime2, b = kPrime2, c = 0, d = -kPrime1;
    while (bytes.size() >= 32) {
      a = mix(a, take<uint64_t>(bytes));
      b = mix(b, take<uint64_t>(bytes));
      c = mix(c, take<uint64_t>(bytes));
      d = mix(d, take<uint64_t>(bytes));
    }
    hash = std::rotl(a, 1) + std::rotl(b, 7) + std::rotl(c, 12) + std::rotl(d, 18);
    for (uint64_t lane : {a, b, c, d}) hash = (hash ^ mix(0, lane)) * kPrime1 + kPrime4;
  }
  hash += length;
  while (bytes.size() >= 8) hash = std::rotl(hash ^ mix(0, take<uint64_t>(bytes)), 27) * kPrime1 + kPrime4;
  if (bytes.size() >= 4) hash = std::rotl(hash ^ take<uint32_t>(bytes) * kPrime1, 23) * kPrime2 + kPrime3;
  while (!bytes.empty()) hash = std::rotl(hash ^ take<uint8_t>(bytes) * kPrime5, 11) * kPrime1;
  hash = (hash ^ hash >> 33) * kPrime2;
  hash = (hash ^ hash >> 29) * kPrime3;
  return hash ^ hash >> 32;
}

}  // namespace

std::string checksum(std::string_view bytes) {
  std::string digits(kChecksumDigits, '0');
  uint64_t hash = xxh64(bytes);
  for (size_t i = kChecksumDigits; i-- > 0; hash >>= 4) digits[i] = "0123456789abcdef"[hash & 15];
  return digits;
}

std::string checksum_of_parts(std::span<const std::string_view> parts) {
  std::vector<std::string_view> pieces;
  size_t total = 0;
  for (std::string_view part : parts) {
    for (size_t at = 0; at < part.size(); at += kPieceSize) pieces.push_back(part.substr(at, kPieceSize));
    total += part.size();
  }
  std::vector<uint64_t> hashes(pieces.size());
  const auto count = static_cast<int64_t>(pieces.size());
  at::parallel_for(0, count, total < kPieceSize ? count : 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) hashes[i] = xxh64(pieces[i]);
  });
  return checksum({reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(uint64_t)});
}

}  // namespace torchscribe
