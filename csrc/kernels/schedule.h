// Decides, for inputs of known sizes and strides, which kernels compute a group and how they walk their tensors.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/geometry.h"
#include "kernels/lowering.h"

namespace torchscribe::kernels {

// An iteration space, with dimensions merged where every buffer allows it. The innermost comes first.
struct Loops {
  c10::DimVector sizes;                 // never empty
  std::vector<c10::DimVector> strides;  // for each buffer, in elements
};

// One launch. It computes all the results of one shape.
struct Stage {
  struct Binding {
    int32_t term = 0;
    Buffer buffer;
    std::optional<Geometry> repacked;  // read from a copy with these strides
  };

  std::vector<Binding> bindings;  // the outputs, then the inputs
  Loops loops;
  Indexing indexing;

  // Stages of one Lowered whose variants are equal have the same kernel.
  std::vector<int64_t> variant() const;
  Kernel kernel(const Lowered& lowered) const;
};

struct Schedule {
  std::vector<Geometry> terms;
  std::vector<Stage> stages;  // in order of execution
};

// Empty if eager would reject the shapes. No tensor among the inputs may be empty.
// Beyond what lower() reads, the result depends on sizes, strides and, for CUDA, is_aligned() of each address.
std::optional<Schedule> schedule(const Lowered& lowered, std::span<const Value> inputs, Target target);

inline constexpr int64_t kCudaVectorBytes = 16;
inline bool is_aligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kCudaVectorBytes == 0; }

}  // namespace torchscribe::kernels
