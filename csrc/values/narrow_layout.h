// How narrow weights lie in a tensor of bytes. Files hold them so, and the tiles of every instruction set read them so.
//
// A matrix is cut into panels of 16 columns, and each panel into blocks of 32 rows. Both are filled up with zeros. A
// block is a bfloat16 scale for each column, unless the format is bfloat16, and then words. A word has four bytes for
// each column, which hold that column's next codes:
//
//   bfloat16   2 values
//   int8       4 codes; a weight is (code - 128) * scale
//   int4       4 codes in the low halves of the bytes, and the next 4 in the high halves; (code - 8) * scale
#pragma once

#include <cstdint>

namespace torchscribe {

enum class Precision : uint8_t { Float32, Bfloat16, Int8, Int4 };

inline constexpr int64_t kNarrowColumns = 16;
inline constexpr int64_t kNarrowDepth = 32;
inline constexpr int64_t kWordBytes = 4 * kNarrowColumns;

struct BlockLayout {
  const char* name;
  int64_t scale_bytes = 0;
  int64_t words = 0;
  int zero_point = 0;
  int64_t bytes = scale_bytes + words * kWordBytes;
};

// By Precision.
inline constexpr BlockLayout kBlockLayouts[] = {
    {"float32"}, {"bfloat16", 0, 16}, {"int8", 2 * kNarrowColumns, 8, 128}, {"int4", 2 * kNarrowColumns, 4, 8}};

}  // namespace torchscribe
