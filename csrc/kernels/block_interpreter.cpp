#include "kernels/block_interpreter.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/SmallBuffer.h>

#include <algorithm>
#include <bit>

#include "kernels/c_prelude.h"
#include "kernels/sweeps.h"
#include "system/integers.h"

namespace torchscribe::kernels {
namespace {

using routines::kByColumn;
using routines::kByRow;

// A sweep in depth reads a whole cache line or more at each step.
constexpr int64_t kFewestBytesAcross = 128;
constexpr int64_t kMostVectorsToCopy = 4;
// Up to this much scratch memory lies on the stack.
constexpr int64_t kSmallScratch = 48 << 10;

struct alignas(64) Widest {
  char bytes[64];
};

const routines::Table& table_for(const Kernel& kernel) {
  return has_wide_lanes(kernel) ? TORCHSCRIBE_HOST_ISA_IN(routines, wide::kTable)
                                : TORCHSCRIBE_HOST_ISA_IN(routines, narrow::kTable);
}

template <typename Value>
Number number_for(Element element, Value value) {
  switch (element) {
    case Element::F32: return {.f32 = static_cast<float>(value)};
    case Element::F64: return {.f64 = static_cast<double>(value)};
    case Element::I32: return {.i32 = static_cast<int32_t>(value)};
    case Element::I64: return {.i64 = static_cast<int64_t>(value)};
    default: return {.i64 = value ? -1 : 0};
  }
}

}  // namespace

// The work on one tile.
class BlockInterpreter::Run {
 public:
  Run(const BlockInterpreter& owner, char* const* data, const int64_t* strides, const Number* numbers)
      : owner_(owner),
        kernel_(owner.kernel_),
        count_(kernel_.buffers.size()),
        data_(data),
        strides_(strides),
        beyond_(strides + 2 * count_),
        program_(owner.programs_[kernel_.sweep == Sweep::Pieces ? beyond_[0] : 0]),
        lanes_(owner.table_.lanes),
        registers_(kernel_.body.size()),
        buffers_(count_),
        constants_(program_.constants.size()),
        block_{.registers = registers_.data(), .buffers = buffers_.data(), .numbers = numbers} {}

  bool over(int64_t rows, int64_t columns) {
    int64_t extent = kernel_.sweep == Sweep::Depth ? beyond_[count_] : columns;
    if (kernel_.sweep == Sweep::Pieces) {
      block_.piece = beyond_[1], block_.pieces = beyond_[2], block_.first_column = beyond_[3], extent = beyond_[4];
      block_.totals = reinterpret_cast<Number*>(data_[count_ + 1]);
    }
    set_constants(extent);
    // The columns that do not fill a vector get blocks of their own, so that the others need not be copied.
    const bool can_cut = kernel_.sweep == Sweep::None || kernel_.sweep == Sweep::Depth;
    const int64_t whole = can_cut && columns > kMostVectorsToCopy * lanes_ ? columns - columns % lanes_ : columns;
    cover(rows, 0, whole);
    if (whole < columns) cover(rows, whole, columns);
    return !block_.has_failed;
  }

 private:
  void cover(int64_t rows, int64_t first, int64_t end) {
    const bool in_depth = kernel_.sweep == Sweep::Depth;
    const int64_t room = program_.vectors_in_block;
    int64_t width = divide_up(end - first, lanes_);
    if (in_depth) {
      width = std::min(width, std::max(room / beyond_[count_], kFewestBytesAcross / owner_.table_.vector_bytes));
    } else if (kernel_.sweep == Sweep::None && width > room) {
      width = divide_up(width, divide_up(width, room));
    }
    const int64_t height = in_depth ? beyond_[count_] : rows == 1 ? 1 : std::clamp<int64_t>(room / width, 1, rows);
    allocate(height, width);
    for (int64_t row = 0; row < rows; row += in_depth ? 1 : height) {
      block_.rows = in_depth ? height : std::min(height, rows - row);
      for (int64_t column = first; column < end; column += block_.columns) {
        block_.columns = std::min(width * lanes_, end - column);
        run_block(row, column);
      }
    }
  }

  void allocate(int64_t height, int64_t width) {
    int64_t total = 0;
    for (int kind = 0; kind < 4; ++kind) {
      // One vector more keeps the slots from sharing their sets in the cache.
      const int64_t vectors = (kind & kByRow ? height : 1) * (kind & kByColumn ? width : 1) + (kind != 0);
      block_.slot_bytes[kind] = vectors * owner_.table_.vector_bytes;
      block_.first_slot[kind] = std::exchange(total, total + block_.slot_bytes[kind] * program_.slots[kind]);
    }
    if (total > kSmallScratch) large_ = c10::GetCPUAllocator()->allocate(total);
    block_.scratch = total > kSmallScratch ? static_cast<char*>(large_.get()) : small_;
  }

  void set_constants(int64_t extent) {
    char* slot = reinterpret_cast<char*>(constants_.data());
    for (Register id : program_.constants) {
      const Instruction& constant = kernel_.body[id];
      Number number = constant.op == Op::Parameter ? block_.numbers[constant.index]
                      : constant.op == Op::Extent  ? number_for(constant.element, extent)
                                                   : number_for(constant.element, constant.literal);
      if (constant.op == Op::Parameter && constant.element == Element::Bool)
        number = number_for(Element::Bool, number.i32);
      owner_.table_.splat(constant.element, number, slot);
      registers_[id] = {std::exchange(slot, slot + sizeof(Widest)), 0, 0};
    }
  }

  void run_block(int64_t row, int64_t column) {
    block_.vectors = (block_.columns + lanes_ - 1) >> std::countr_zero<uint64_t>(lanes_);
    block_.is_whole = block_.vectors * lanes_ == block_.columns;
    for (size_t b = 0; b < count_; ++b) {
      const Access access = kernel_.buffers[b].access;
      const int64_t along = access == Access::Strided ? strides_[2 * b] : access == Access::Contiguous;
      const int64_t down = strides_[2 * b + 1];
      buffers_[b] = {data_[b] + (row * down + column * along) * owner_.element_sizes_[b],
                     kernel_.sweep == Sweep::Depth ? beyond_[b] : down, along};
    }
    for (const routines::Step& step : program_.steps) step.run(step, block_);
  }

  const BlockInterpreter& owner_;
  const Kernel& kernel_;
  const size_t count_;  // of buffers
  char* const* const data_;
  const int64_t *const strides_, *const beyond_;  // the latter for a sweep in depth or in pieces
  const BlockProgram& program_;
  const int64_t lanes_;
  c10::SmallBuffer<routines::Vectors, 128> registers_;
  c10::SmallBuffer<routines::Memory, 32> buffers_;
  c10::SmallBuffer<Widest, 32> constants_;
  routines::Block block_;
  c10::DataPtr large_;
  alignas(64) char small_[kSmallScratch];
};

BlockInterpreter::BlockInterpreter(Kernel kernel) : kernel_(std::move(kernel)), table_(table_for(kernel_)) {
  for (const Buffer& buffer : kernel_.buffers) element_sizes_.push_back(c10::elementSize(buffer.dtype));
  if (kernel_.sweep != Sweep::Pieces) {
    programs_.emplace_back(kernel_, table_, std::nullopt);
    return;
  }
  for (size_t pass = 0, passes = Sweeps(kernel_).passes.size(); pass < passes; ++pass) {
    programs_.emplace_back(kernel_, table_, pass);
  }
}

int BlockInterpreter::operator()(char* const* data, const int64_t* strides, const Number* numbers, int64_t rows,
                                 int64_t columns) const {
  return !Run(*this, data, strides, numbers).over(rows, columns);
}

}  // namespace torchscribe::kernels
