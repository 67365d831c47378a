// The vector functions of generated kernels, and loops that apply them to a block. The rule of dense/isa.h holds here.
#pragma once

#include "kernels/routines.h"

namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH {
namespace {

#define VECTOR_BYTES (4 * TORCHSCRIBE_LANES)
#include "simd/vectors.h"

#define FAMILY i
#define BITS 32
#include "simd/element.h"
#undef FAMILY
#define FAMILY f
#include "simd/element.h"
#include "simd/math.h"
#undef BITS

#if WIDEST_BITS == 64
#define SINGLE_POWER
#define BITS 64
#include "simd/element.h"
#include "simd/math.h"
#undef FAMILY
#define FAMILY i
#include "simd/element.h"
#undef BITS
#define USES_f64
#define USES_i64
#endif
#undef FAMILY

#define USES_f32
#define USES_i32
#define USES_u8
#define USES_i8
#define USES_i16
#define USES_mask
#define USES_bf16
#define USES_f16
#include "simd/storage.h"

template <typename Vector>
INLINE Vector read(const char* from) {
  Vector vector;
  __builtin_memcpy(&vector, from, sizeof vector);
  return vector;
}

template <typename Vector>
INLINE void write(char* to, Vector vector) {
  __builtin_memcpy(to, &vector, sizeof vector);
}

template <typename Vector>
INLINE Vector spread(Number number) {
  return read<__typeof__(+Vector{}[0])>(reinterpret_cast<const char*>(&number)) - Vector{};
}

INLINE int64_t rows_of(const Step& step, const Block& block) { return step.kind & kByRow ? block.rows : 1; }
INLINE int64_t vectors_of(const Step& step, const Block& block) { return step.kind & kByColumn ? block.vectors : 1; }

template <typename Vector>
INLINE Vectors& lie_in(const Memory& memory, const Step& step, Block& block) {
  constexpr int64_t kLaneBytes = sizeof(Vector) / LANES;
  return block.registers[step.result] = {memory.data, memory.down * kLaneBytes, sizeof(Vector)};
}

template <typename Vector>
INLINE Vectors& lie_in_slot(const Step& step, Block& block) {
  const int64_t along = step.kind & kByColumn ? sizeof(Vector) : 0;
  const int64_t down = step.kind & kByRow ? vectors_of(step, block) * sizeof(Vector) : 0;
  char* slot = block.scratch + block.first_slot[step.kind] + step.slot * block.slot_bytes[step.kind];
  return block.registers[step.result] = {slot, down, along};
}

template <typename Vector>
INLINE Vectors place_for(const Step& step, Block& block) {
  return step.buffer >= 0 && block.is_whole ? lie_in<Vector>(block.buffers[step.buffer], step, block)
                                            : lie_in_slot<Vector>(step, block);
}

// Calls `visit` with an address in each of `places`, for every vector of the step.
template <typename Visit, typename... Places>
INLINE void walk(const Step& step, const Block& block, Visit visit, Places... places) {
  int64_t rows = rows_of(step, block), vectors = vectors_of(step, block);
  if (vectors == 1) ((places.along = places.down), ...);
  if (vectors == 1 || ((places.down == vectors * places.along) && ...)) vectors *= rows, rows = 1;
  for (; rows > 0; --rows, ((places.data += places.down), ...)) {
    [&](Places... at) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (int64_t left = vectors; left > 0; --left, ((at.data += at.along), ...)) visit(at.data...);
    }(places...);
  }
}

template <auto kFunction>
struct Map;

template <typename Result, typename... Operands, Result (*kFunction)(Operands...)>
struct Map<kFunction> {
  static void run(const Step& step, Block& block) {
    const auto apply = [&](auto... operands) __attribute__((always_inline)) {
      const auto visit = [](char* to, auto... from)
                             __attribute__((always_inline)) { write(to, kFunction(read<Operands>(from)...)); };
      walk(step, block, visit, place_for<Result>(step, block), operands...);
    };
    const auto operand = [&](int i) { return block.registers[step.operands[i]]; };
    if constexpr (sizeof...(Operands) == 1) apply(operand(0));
    if constexpr (sizeof...(Operands) == 2) apply(operand(0), operand(1));
    if constexpr (sizeof...(Operands) == 3) apply(operand(0), operand(1), operand(2));
  }
};

}  // namespace
}  // namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH
