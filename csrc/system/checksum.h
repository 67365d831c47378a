// Checksums that catch damage. They are no defence against a forger.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace torchscribe {

inline constexpr size_t kChecksumDigits = 16;

// XXH64 with seed 0, in hexadecimal.
std::string checksum(std::string_view bytes);

// Cuts each part into pieces that threads hash side by side, and gives the checksum of the pieces' hashes.
std::string checksum_of_parts(std::span<const std::string_view> parts);

}  // namespace torchscribe
