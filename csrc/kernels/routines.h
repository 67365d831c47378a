// Precompiled vector code for each operation of the kernel IR. A routine applies one to a whole block of rows and
// columns, which is small enough to stay in the cache.
#pragma once

#include "dense/isa.h"
#include "kernels/kernel.h"

namespace torchscribe::kernels::routines {

// Where the vectors of a register are. The steps are in bytes, and 0 where the vectors repeat.
struct Vectors {
  char* data;
  int64_t down, along;
};

// A buffer, from the corner of the block. The steps are in elements.
struct Memory {
  char* data;
  int64_t down, along;
};

// The rows of a sweep in depth are its steps in depth.
struct Block {
  int64_t rows = 0, columns = 0;
  int64_t vectors = 0;    // in a row
  bool is_whole = false;  // no vector has lanes to spare, so a register can lie in a buffer
  int64_t first_column = 0;
  Vectors* registers = nullptr;
  const Memory* buffers = nullptr;
  const Number* numbers = nullptr;
  char* scratch = nullptr;
  // By the kind of a register, as an offset into the scratch memory: the first slot, and the size of each.
  int64_t first_slot[4] = {}, slot_bytes[4] = {};
  // For Sweep::Pieces.
  Number* totals = nullptr;
  int64_t piece = 0, pieces = 0;
  bool has_failed = false;
};

// What a register changes with. These are bits of its kind.
inline constexpr uint8_t kByRow = 1, kByColumn = 2;

struct Step;
using Routine = void (*)(const Step&, Block&);

// One operation of a chain, on the result so far and, unless it is unary, on a register.
struct Link {
  Op op;
  bool comes_first = false;  // the register does
  Register other = kNoRegister;
};
inline constexpr int kMaxLinks = 8;

struct Step {
  Routine run = nullptr;
  Register result = kNoRegister;
  Register operands[3] = {kNoRegister, kNoRegister, kNoRegister};
  uint8_t kind = 0;
  int32_t slot = 0;
  int32_t buffer = -1;  // that it loads or stores, or in which its result may lie
  // For a gather or a scatter, the buffer of the positions, and the first of the numbers that say what they mean.
  int32_t positions = -1, lookup = -1;
  bool has_narrow_positions = false;
  Number start{};          // of a reduction
  int32_t link_count = 0;  // of a chain, which starts from the first operand
  Link links[kMaxLinks] = {};
};

enum class Folding : uint8_t { Columns, Rows, Piece, AllPieces };

// In all of these, a bool is an integer as wide as the widest element, with all bits set for true.
struct Table {
  int64_t vector_bytes, lanes;
  Routine (*arithmetic)(Op op, Element result, Element operand);
  // For a chain of float32 that has this operation. Null if none can.
  Routine (*chain)(Op op);
  Routine (*narrowing)(c10::ScalarType dtype);
  Routine (*load)(c10::ScalarType dtype, bool by_positions);
  Routine (*store)(c10::ScalarType dtype, bool by_positions);
  Routine (*fold)(Op combine, Element element, Folding folding);
  Routine (*position)(bool of_row);
  Routine require;
  void (*splat)(Element element, Number number, char* vector);
};

// For kernels whose widest element has 32 bits, and 64.
TORCHSCRIBE_PER_ISA(namespace narrow { extern const Table kTable; } namespace wide { extern const Table kTable; })

}  // namespace torchscribe::kernels::routines
