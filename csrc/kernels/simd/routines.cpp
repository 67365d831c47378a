// The table of routines. It is compiled for each instruction set, and for each width of the widest element.
#include "kernels/simd/chains.h"
#include "kernels/simd/folds.h"
#include "kernels/simd/transfers.h"

namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH {
namespace {

using c10::ScalarType;

#define BITS 32
#define FAMILY i
#include "kernels/simd/operations.h"
#undef FAMILY
#define FAMILY f
#include "kernels/simd/operations.h"
#undef BITS
#if WIDEST_BITS == 64
#define BITS 64
#include "kernels/simd/operations.h"
#undef FAMILY
#define FAMILY i
#include "kernels/simd/operations.h"
#endif

template <typename Use>
auto for_element(Element element, Use use) {
#if WIDEST_BITS == 64
  if (element == Element::F64) return use(Routines_f64());
  if (element == Element::I64 || element == Element::Bool) return use(Routines_i64());
#endif
  return element == Element::F32 ? use(Routines_f32()) : use(Routines_i32());
}

#define TRANSFER(name, type, element) \
  Transfer<type, element, load_##name, spread_##name, gather_##name, store_##name, scatter_##name>()

template <typename Use>
Routine for_dtype(ScalarType dtype, Use use) {
  switch (dtype) {
#if WIDEST_BITS == 64
    case ScalarType::Double: return use(TRANSFER(f64, double, f64));
    case ScalarType::Long: return use(TRANSFER(i64, long long, i64));
#endif
    case ScalarType::Float: return use(TRANSFER(f32, float, f32));
    case ScalarType::Half: return use(TRANSFER(f16, unsigned short, f32));
    case ScalarType::BFloat16: return use(TRANSFER(bf16, unsigned short, f32));
    case ScalarType::Int: return use(TRANSFER(i32, int, i32));
    case ScalarType::Short: return use(TRANSFER(i16, short, i32));
    case ScalarType::Char: return use(TRANSFER(i8, signed char, i32));
    case ScalarType::Byte: return use(TRANSFER(u8, unsigned char, i32));
    case ScalarType::Bool: return use(TRANSFER(mask, unsigned char, mask));
    default: return nullptr;
  }
}

Routine narrowing(ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Half: return Map<round_f16>::run;
    case ScalarType::BFloat16: return Map<round_bf16>::run;
    case ScalarType::Short: return Map<round_i16>::run;
    case ScalarType::Char: return Map<round_i8>::run;
    case ScalarType::Byte: return Map<round_u8>::run;
    default: return nullptr;
  }
}

void number_columns(const Step& step, Block& block) {
  i32 next = NUMBERED(i32) + static_cast<int>(block.first_column);
  walk(step, block, [&](char* to) { write(to, next), next += LANES; }, lie_in_slot<i32>(step, block));
}

void number_rows(const Step& step, Block& block) {
  i32 next = {};
  walk(step, block, [&](char* to) { write(to, next), next += 1; }, lie_in_slot<i32>(step, block));
}

void require(const Step& step, Block& block) {
  mask failed = {};
  walk(step, block, [&](const char* from) { failed |= ~read<mask>(from); }, block.registers[step.operands[0]]);
  block.has_failed |= any(failed);
}

}  // namespace

const Table kTable = {
    VECTOR_BYTES,
    LANES,
    [](Op op, Element result, Element operand) {
      return for_element(operand, [&](auto routines) { return routines.arithmetic(op, result); });
    },
    Chain::routine,
    narrowing,
    [](ScalarType dtype, bool by_positions) {
      return for_dtype(dtype, [&](auto way) { return way.load(by_positions); });
    },
    [](ScalarType dtype, bool by_positions) {
      return for_dtype(dtype, [&](auto way) { return way.store(by_positions); });
    },
    [](Op combine, Element element, Folding folding) {
      return for_element(element, [&](auto routines) { return routines.fold(combine, folding); });
    },
    [](bool of_row) { return of_row ? number_rows : number_columns; },
    require,
    [](Element element, Number number, char* vector) {
      for_element(element, [&](auto routines) { routines.splat(number, vector); });
    },
};

}  // namespace torchscribe::kernels::routines::TORCHSCRIBE_ISA::TORCHSCRIBE_WIDTH
