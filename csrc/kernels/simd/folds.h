// Reductions over a block.
#pragma once

#include "kernels/simd/blocks.h"

namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH {
namespace {

// kOfFew, if given, combines the lanes of a short row.
template <typename Vector, typename Bits, Vector (*kCombine)(Vector, Vector), Vector (*kOfFew)(Vector) = nullptr>
struct Fold {
  static Routine routine(Folding folding) {
    constexpr Routine kRoutines[] = {along_columns, down_rows, note_piece, join_pieces};
    return kRoutines[static_cast<int>(folding)];
  }

 private:
  // Adding up run by run keeps the rounding error of a long sum small.
  static constexpr int64_t kRun = 256;

  INLINE Vector of_all(Vector start, const char* from, int64_t step, int64_t count) {
    Vector total = start;
    while (count > 4) {  // up to four go in turn, as in eager
      Vector a = start, b = start, c = start, d = start;
      for (const int64_t end = count > kRun ? count - kRun : 0; count >= end + 4; count -= 4, from += 4 * step) {
        a = kCombine(a, read<Vector>(from)), b = kCombine(b, read<Vector>(from + step));
        c = kCombine(c, read<Vector>(from + 2 * step)), d = kCombine(d, read<Vector>(from + 3 * step));
      }
      total = kCombine(total, kCombine(kCombine(a, b), kCombine(c, d)));
    }
    for (; count > 0; --count, from += step) total = kCombine(total, read<Vector>(from));
    return total;
  }

  INLINE Vector of_row(Vector start, const char* row, int64_t step, int64_t columns) {
    Vector total = of_all(start, row, step, columns / LANES);
    if (const int rest = columns % LANES) {
      total = NUMBERED(Bits) < rest ? kCombine(total, read<Vector>(row + columns / LANES * step)) : total;
    }
    if constexpr (kOfFew != nullptr) {
      if (IS_FEW(columns)) return kOfFew(total);
    }
#pragma GCC unroll 4
    for (int apart = LANES / 2; apart > 0; apart /= 2) total = kCombine(total, SWAPPED(total, Bits, apart));
    return total[0] - Vector{};
  }

  static void along_columns(const Step& step, Block& block) {
    const Vectors values = block.registers[step.operands[0]], result = lie_in_slot<Vector>(step, block);
    for (int64_t row = 0; row < block.rows; ++row) {
      write(result.data + row * result.down,
            of_row(spread<Vector>(step.start), values.data + row * values.down, values.along, block.columns));
    }
  }

  static void down_rows(const Step& step, Block& block) {
    const Vectors values = block.registers[step.operands[0]], result = lie_in_slot<Vector>(step, block);
    for (int64_t vector = 0; vector < block.vectors; ++vector) {
      write(result.data + vector * result.along,
            of_all(spread<Vector>(step.start), values.data + vector * values.along, values.down, block.rows));
    }
  }

  static void note_piece(const Step& step, Block& block) {
    const Vectors values = block.registers[step.operands[0]];
    const Vector total = of_row(spread<Vector>(step.start), values.data, values.along, block.columns);
    write(reinterpret_cast<char*>(block.totals + step.result * block.pieces + block.piece), +total[0]);
  }

  static void join_pieces(const Step& step, Block& block) {
    Vector total = spread<Vector>(step.start);
    for (int64_t piece = 0; piece < block.pieces; ++piece) {
      total = kCombine(total, spread<Vector>(block.totals[step.result * block.pieces + piece]));
    }
    write(lie_in_slot<Vector>(step, block).data, total);
  }
};

}  // namespace
}  // namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH
