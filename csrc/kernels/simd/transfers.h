// Loads and stores of a block.
#pragma once

#include "kernels/simd/blocks.h"

namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH {
namespace {

// The offset that the position at this place stands for. One that is out of range fails the block, and gives 0.
INLINE int64_t look_up(const Step& step, Block& block, int64_t row, int64_t column) {
  const Memory& positions = block.buffers[step.positions];
  const int64_t at = row * positions.down + column * positions.along;
  int64_t position = step.has_narrow_positions ? reinterpret_cast<const int32_t*>(positions.data)[at]
                                               : reinterpret_cast<const int64_t*>(positions.data)[at];
  const Number* lookup = block.numbers + step.lookup;
  if (position < 0) position += lookup[2].i64;
  if (position >= 0 && position < lookup[0].i64) return position * lookup[1].i64;
  block.has_failed = true;
  return 0;
}

template <typename Stored, typename Vector, auto kLoad, auto kSpread, auto kGather, auto kStore, auto kScatter>
struct Transfer {
  static Routine load(bool by_positions) { return by_positions ? gather : load_block; }
  static Routine store(bool by_positions) { return by_positions ? scatter : store_block; }

 private:
  static constexpr bool kNeedsNoChange = sizeof(Stored) * LANES == sizeof(Vector);

  INLINE int64_t lanes_at(int64_t column, int64_t columns) {
    return columns - column < LANES ? columns - column : LANES;
  }

  INLINE Vector load_at(const Stored* row, int64_t along, int64_t column, int64_t columns) {
    if (along == 0) return kSpread(row);
    if (along == 1 && column + LANES <= columns) return kLoad(row + column);
    return kGather(row + column * along, along, lanes_at(column, columns));
  }

  INLINE void store_at(Stored* row, int64_t along, int64_t column, int64_t columns, Vector vector) {
    if (along == 1 && column + LANES <= columns) return kStore(row + column, vector);
    kScatter(row + column * along, along, lanes_at(column, columns), vector);
  }

  // Calls `visit(row, column, address)` for each vector of a register.
  template <typename Visit>
  INLINE void for_each(Vectors values, int64_t rows, int64_t columns, Visit visit) {
    for (int64_t row = 0; row < rows; ++row) {
      char* at = values.data + row * values.down;
      for (int64_t column = 0; column < columns; column += LANES, at += values.along) visit(row, column, at);
    }
  }

  INLINE int64_t columns_of(const Step& step, const Block& block) { return step.kind & kByColumn ? block.columns : 1; }

  static void load_block(const Step& step, Block& block) {
    const Memory memory = block.buffers[step.buffer];
    if (kNeedsNoChange && memory.along == 1 && block.is_whole) return void(lie_in<Vector>(memory, step, block));
    Vectors& result = lie_in_slot<Vector>(step, block);
    if (memory.down == 0) result.down = 0;
    const int64_t columns = columns_of(step, block);
    const auto* first = reinterpret_cast<const Stored*>(memory.data);
    if (memory.along == 0) {
      for (int64_t row = result.down ? block.rows : 1; row-- > 0;)
        write(result.data + row * result.down, kSpread(first + row * memory.down));
      return void(result.along = 0);
    }
    for_each(result, result.down ? block.rows : 1, columns, [=](int64_t row, int64_t column, char* to) {
      write(to, load_at(first + row * memory.down, memory.along, column, columns));
    });
  }

  static void store_block(const Step& step, Block& block) {
    const Memory memory = block.buffers[step.buffer];
    const Vectors values = block.registers[step.operands[0]];
    if (values.data == memory.data) return;
    const int64_t columns = columns_of(step, block);
    auto* first = reinterpret_cast<Stored*>(memory.data);
    for_each(values, rows_of(step, block), columns, [=](int64_t row, int64_t column, const char* from) {
      store_at(first + row * memory.down, memory.along, column, columns, read<Vector>(from));
    });
  }

  static void gather(const Step& step, Block& block) {
    const Memory memory = block.buffers[step.buffer];
    const bool moves_rows = block.buffers[step.positions].along == 0;
    const int64_t columns = columns_of(step, block);
    for_each(lie_in_slot<Vector>(step, block), rows_of(step, block), columns,
             [&](int64_t row, int64_t column, char* to) {
               const Stored* start = reinterpret_cast<const Stored*>(memory.data) + row * memory.down;
               if (moves_rows)
                 return write(to, load_at(start + look_up(step, block, row, 0), memory.along, column, columns));
               Stored taken[LANES];
               EACH_LANE {
                 const int64_t own = column + lane < columns ? column + lane : column;
                 taken[lane] = start[look_up(step, block, row, own) + own * memory.along];
               }
               write(to, kLoad(taken));
             });
  }

  static void scatter(const Step& step, Block& block) {
    const Memory memory = block.buffers[step.buffer];
    const bool moves_rows = block.buffers[step.positions].along == 0 && memory.along != 0;
    const int64_t columns = block.columns;
    for_each(block.registers[step.operands[0]], block.rows, columns,
             [&](int64_t row, int64_t column, const char* from) {
               Stored* start = reinterpret_cast<Stored*>(memory.data) + row * memory.down;
               const Vector added = read<Vector>(from);
               if (moves_rows) {
                 start += look_up(step, block, row, 0);
                 return store_at(start, memory.along, column, columns,
                                 load_at(start, memory.along, column, columns) + added);
               }
               for (int64_t lane = 0; lane < lanes_at(column, columns); ++lane) {
                 start[look_up(step, block, row, column + lane) + (column + lane) * memory.along] += added[lane];
               }
             });
  }
};

}  // namespace
}  // namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH
