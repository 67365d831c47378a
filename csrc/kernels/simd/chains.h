// A run of cheap operations on float32, whose result so far stays in registers. Each costs less than to store it would.
#pragma once

#include "kernels/simd/blocks.h"

namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH {
namespace {

#define EACH_VECTOR _Pragma("GCC unroll 16") for (int i = 0; i < kCount; ++i)
// Each with the result so far as x, and for which order of the operands.
// clang-format off
#define CHAINED(X) \
  X(Add, false, x + y) X(Add, true, y + x) X(Sub, false, x - y) X(Sub, true, y - x) \
  X(Mul, false, x * y) X(Mul, true, y * x) X(Div, false, x / y) X(Div, true, y / x) \
  X(Max, false, max_f32(x, y)) X(Max, true, max_f32(y, x)) X(Min, false, min_f32(x, y)) X(Min, true, min_f32(y, x)) \
  X(Maximum, false, maximum_f32(x, y)) X(Maximum, true, maximum_f32(y, x)) \
  X(Minimum, false, minimum_f32(x, y)) X(Minimum, true, minimum_f32(y, x)) \
  X(Neg, false, -x) X(Abs, false, fabs_f32(x))
// clang-format on

struct Chain {
  static Routine routine(Op op) {
#define IS(name, ...) op == Op::name ||
    return CHAINED(IS) false ? run : nullptr;
  }

 private:
  // As many vectors as fill half the registers.
#if TORCHSCRIBE_LANES == 16 || defined(__aarch64__)
  static constexpr int kMost = 16;
#else
  static constexpr int kMost = 8;
#endif

  struct Turn {
    const char* row;
    uint64_t moves;  // all bits are set unless one vector stands for the row
    int64_t way, down;
  };

  static constexpr int way_of(Op op, bool comes_first, bool repeats) {
    return (static_cast<int>(op) * 2 + comes_first) * 2 + repeats;
  }

  template <int kCount>
  INLINE void take(const Turn* turn, const Turn* end, char* to, int64_t offset) {
    f32 results[kCount];
    if (turn->moves) {
      EACH_VECTOR results[i] = read<f32>(turn->row + offset + i * sizeof(f32));
    } else {
      EACH_VECTOR results[i] = read<f32>(turn->row);
    }
    ++turn;
    do {
      const char* const from = turn->row + (offset & turn->moves);
#define WAY(name, comes_first, repeats, formula)                                                        \
  case way_of(Op::name, comes_first, repeats):                                                          \
    EACH_VECTOR {                                                                                       \
      [[maybe_unused]] const f32 x = results[i], y = read<f32>(from + (repeats ? 0 : i * sizeof(f32))); \
      results[i] = formula;                                                                             \
    }                                                                                                   \
    break;
#define BOTH_WAYS(name, comes_first, formula) \
  WAY(name, comes_first, false, formula) WAY(name, comes_first, true, formula)
      switch (turn->way) {
        CHAINED(BOTH_WAYS)
        default: __builtin_unreachable();
      }
    } while (++turn != end);
    EACH_VECTOR write(to + offset + i * sizeof(f32), results[i]);
  }

  template <int kCount>
  INLINE void take_all(const Turn* turns, const Turn* end, char* to, int64_t offset, int64_t bytes) {
    for (constexpr int64_t kBytes = kCount * sizeof(f32); offset + kBytes <= bytes; offset += kBytes)
      take<kCount>(turns, end, to, offset);
    if constexpr (kCount > 1) take_all<kCount / 2>(turns, end, to, offset, bytes);
  }

  static void run(const Step& step, Block& block) {
    int64_t rows = rows_of(step, block), vectors = vectors_of(step, block);
    bool is_flat = true;
    Turn turns[1 + kMaxLinks], *end = turns;
    const auto add = [&](const Vectors& operand, Op op, bool comes_first) {
      *end++ = {operand.data, operand.along ? ~0ULL : 0, way_of(op, comes_first, !operand.along), operand.down};
      is_flat &= operand.down == vectors * operand.along;
    };
    add(block.registers[step.operands[0]], Op::Copy, false);
    for (int i = 0; i < step.link_count; ++i) {
      const Link& link = step.links[i];
      add(block.registers[link.other == kNoRegister ? step.operands[0] : link.other], link.op, link.comes_first);
    }
    Vectors result = place_for<f32>(step, block);
    if (is_flat && result.down == vectors * result.along) vectors *= rows, rows = 1;
    for (; rows > 0; --rows, result.data += result.down) {
      take_all<kMost>(turns, end, result.data, 0, vectors * sizeof(f32));
      for (Turn* turn = turns; rows > 1 && turn != end; ++turn) turn->row += turn->down;
    }
  }
};

}  // namespace
}  // namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH
