// The kernel IR: straight-line code for one point of an iteration space, and reductions along one of its dimensions.
// Both renderers read it.
#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <vector>

namespace torchscribe::kernels {

enum class Target : uint8_t { Cpu, Cuda };

// What a register holds. Narrower dtypes compute in I32 or F32, and Op::Narrow brings a result back into their range.
enum class Element : uint8_t { Bool, I32, I64, F32, F64 };

enum class Op : uint8_t {
  Load,       // from buffer `index`
  Store,      // to buffer `index`
  Parameter,  // number `index`
  Literal,
  Require,  // the launch fails unless the operand is true everywhere; for the CPU only
  // Only in a kernel that reduces.
  Reduce,    // folds its operand along the reduced dimension, with `combine`
  Extent,    // the size of that dimension
  Position,  // the place along it
  Copy,
  Convert,  // between numeric elements, as a C cast does
  Narrow,   // rounds or wraps to `dtype`
  Select,
  // Integers wrap, and their Div and Rem truncate. Rem of floats is fmod.
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  Neg,
  And,
  Or,
  Xor,
  Equal,
  NotEqual,
  Less,
  LessEqual,
  Max,  // a > b ? a : b, so only a NaN in b comes through; a literal or parameter in a is never one
  Min,  // a < b ? a : b
  // Floats only, from here on.
  Maximum,  // NaN if either is
  Minimum,
  Fma,
  Abs,
  CopySign,
  Floor,
  Ceil,
  Trunc,
  Round,  // to even
  Sqrt,
  Exp,
  ScaledExp,  // 2^64 exp(x) for x <= 0, which is never subnormal; for the CPU only
  Expm1,
  Log,
  Log1p,
  Log2,
  Sin,
  Cos,
  Tanh,
  Erf,
  Atan,
  Gelu,
  GeluTanh,
  Pow,
};

// Whether an operation takes tens of machine instructions.
constexpr bool is_costly(Op op) { return op >= Op::Exp || op == Op::Rem; }

using Register = int32_t;  // the index of the instruction that defines it
inline constexpr Register kNoRegister = -1;

struct Instruction {
  Op op = Op::Literal;
  Element element = Element::Bool;  // of the result
  std::array<Register, 3> operands = {kNoRegister, kNoRegister, kNoRegister};
  int32_t index = -1;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  double literal = 0;
  Op combine = Op::Add;
};

// How a buffer's address changes along the innermost dimension.
enum class Access : uint8_t { Contiguous, Broadcast, Strided };

struct Buffer {
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  Access access = Access::Contiguous;
  bool is_output = false;  // outputs overlap no other buffer
  bool is_deep = false;    // its address changes along the depth of Sweep::Depth
  // For the source of a gather or the target of a scatter, which is added to, the buffer of its positions.
  int16_t positions = -1;
  bool holds_positions = false;
  // For CUDA:
  bool is_packed = false;  // a thread's lanes are one aligned vector
  // An input may be one of several that lie side by side, and come in one load at the address of the first.
  int8_t field = 0, fields = 1;
  int16_t first_field = -1;
};

// A parameter as it is passed. The generated source declares the same union.
union Number {
  int64_t i64;
  int32_t i32;  // bools too
  float f32;
  double f64;
};

// On the CPU, so many numbers follow the parameters for each buffer that has positions: its Lookup, and the range of
// offsets that a scatter's thread writes.
inline constexpr int kLookupNumbers = 5;

// How a CUDA kernel walks its iteration space. A CPU kernel always takes a tile of rows and columns.
struct Indexing {
  int32_t rank = 1;
  int32_t lanes = 1;    // neighbouring elements that a thread moves at once
  int32_t steps = 1;    // how many times it loads its lanes before it computes
  bool wide = false;    // offsets need 64 bits
  bool ragged = false;  // a walk ends with fewer elements than there are lanes
  bool held = false;    // the threads take all of a reduced dimension in one round of steps
  bool split = false;   // several blocks share a reduced dimension, and each pass is a launch
};

// Along what a kernel reduces. Vectors always lie along the columns. A CUDA kernel that reduces nothing has a depth
// too, unless it has only one loop.
enum class Sweep : uint8_t {
  None,
  Columns,  // the lanes of a vector are folded together at the end of each row
  Pieces,   // the same for a row so long that the CPU's threads share it, one pass at a time
  Depth,    // a third dimension, so that each lane has a result of its own
};

struct Kernel {
  std::vector<Buffer> buffers;
  int32_t parameter_count = 0;
  std::vector<Instruction> body;
  Indexing indexing;
  Sweep sweep = Sweep::None;
};

// Whether all lanes of a vector share their position, and no two their place.
inline bool moves_rows(const Kernel& kernel, const Buffer& buffer) {
  return kernel.buffers[buffer.positions].access == Access::Broadcast && buffer.access != Access::Broadcast;
}

inline bool is_taken_by_lanes(const Kernel& kernel, const Buffer& buffer) {
  return buffer.access == Access::Strided || (buffer.positions >= 0 && !moves_rows(kernel, buffer));
}

// Extends `needed`, which has an entry for each instruction, to all that those instructions read.
inline void mark_operands(const std::vector<Instruction>& code, std::vector<bool>& needed) {
  for (size_t i = code.size(); i-- > 0;) {
    for (Register operand : code[i].operands) {
      if (needed[i] && operand != kNoRegister) needed[operand] = true;
    }
  }
}

constexpr bool is_supported(c10::ScalarType dtype) {
  using enum c10::ScalarType;
  return dtype == Float || dtype == Double || dtype == Half || dtype == BFloat16 || dtype == Long || dtype == Int ||
         dtype == Short || dtype == Char || dtype == Byte || dtype == Bool;
}

// The element in which a supported dtype computes.
constexpr Element element_of(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::ScalarType::Bool: return Element::Bool;
    case c10::ScalarType::Long: return Element::I64;
    case c10::ScalarType::Double: return Element::F64;
    case c10::ScalarType::Float:
    case c10::ScalarType::Half:
    case c10::ScalarType::BFloat16: return Element::F32;
    default: return Element::I32;
  }
}

constexpr bool is_reduced(c10::ScalarType dtype) {
  return dtype == c10::ScalarType::Half || dtype == c10::ScalarType::BFloat16;
}
constexpr c10::ScalarType computed_in(c10::ScalarType dtype) {
  return is_reduced(dtype) ? c10::ScalarType::Float : dtype;
}

constexpr bool is_float(Element element) { return element == Element::F32 || element == Element::F64; }

}  // namespace torchscribe::kernels
