// Decides, for inputs of known sizes and strides, which kernels compute a group and how they walk their tensors.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/geometry.h"
#include "kernels/lowering.h"

namespace torchscribe::kernels {

// The threads of a CUDA launch, in the terms of kernels/cuda_grid.h.
struct Grid {
  uint32_t blocks = 0, width = 0, height = 0;
  int64_t items = 0;
  int64_t groups = 0;  // the blocks that it takes to cover the items
  int64_t span = 0;
};

// An iteration space, with dimensions merged where every buffer allows it. The innermost comes first; for CUDA, the
// depth comes before it.
struct Loops {
  c10::DimVector sizes;                 // never empty
  std::vector<c10::DimVector> strides;  // for each buffer, in elements
  // For the CPU:
  int64_t depth = 1;          // of Sweep::Depth
  std::vector<int64_t> tile;  // the strides as a CpuEntry takes them
  Grid grid;                  // for CUDA
};

// Memory, as an offset from one of the addresses that a run keeps: one for each term, and last the scratch block's.
struct Place {
  int32_t slot = 0;
  int64_t offset = 0;  // in bytes
};

// What the positions in an index tensor mean.
struct Lookup {
  int64_t extent = 0;
  int64_t step = 0;
  int64_t wrap = 0;  // is added to a negative position

  // False if the position is out of range.
  bool find(int64_t position, int64_t& offset) const {
    if (position < 0) position += wrap;
    if (position < 0 || position >= extent) return false;
    offset = position * step;
    return true;
  }
};

// One launch.
struct Stage {
  enum class Kind : uint8_t {
    Kernel,  // computes terms of one shape, and reductions over that shape
    Copy,
    Gather,  // binds the result, the source and the index
    Select,  // binds the same, and only sets the address in the result's slot
  };
  struct Binding {
    int32_t term = 0;
    bool dropped = false;  // it broadcasts to the shape that is left once the reduced dimensions are dropped
    Buffer buffer;
    Place place;
  };

  Kind kind = Kind::Kernel;
  std::vector<Binding> bindings;  // the outputs, then the inputs
  Loops loops;
  Indexing indexing;
  Sweep sweep = Sweep::None;
  std::vector<Lookup> lookups;  // of a gather or a select, or for each buffer that has positions

  // Stages of one Lowered whose variants are equal have the same kernel.
  std::vector<int64_t> variant() const;
  // Whether it runs a generated kernel. The CPU's copies and gathers are built in.
  bool is_generated(Target target) const {
    return kind == Kind::Kernel || (kind == Kind::Gather && target == Target::Cuda);
  }
  // `numbers` gets the place in Lowered::numbers of each parameter. A gather takes its Lookup instead.
  Kernel kernel(const Lowered& lowered, std::vector<int32_t>& numbers) const;
};

struct Schedule {
  std::vector<Geometry> terms;
  std::vector<Stage> stages;  // in order of execution
  int64_t scratch_bytes = 0;  // for what stages hand to one another
};

// Empty if eager would reject the shapes, or does better with them. No tensor among the inputs may be empty. Beyond
// what lower() reads, the result depends on sizes, strides, inputs that are read whole and, for CUDA, is_aligned().
std::optional<Schedule> schedule(const Lowered& lowered, std::span<const Value> inputs, Target target);

inline constexpr int64_t kScratchAlignment = 64;
inline constexpr int64_t kCudaVectorBytes = 16;
inline bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kCudaVectorBytes == 0; }

}  // namespace torchscribe::kernels
