// Shares a stage out among the threads of a CUDA grid.
//
// Loop 0 is walked by a team of threads, which take turns along it and fold their totals at its end. The other loops
// number the items, and each item has a team. A thread's lanes lie along loop 0 or, for Sweep::Depth, along loop 1.
// Loop 0 is also cut into spans, which go to different blocks, if nothing is reduced or there are too few items.
#pragma once

#include "kernels/schedule.h"

namespace torchscribe::kernels {

inline constexpr int kCudaBlockThreads = 256;
inline constexpr int kCudaMaxBlockThreads = 512;  // only for a kernel that reduces

struct StageTraits {
  bool reduces = false;
  int64_t operators = 0, numbers = 0;
  std::vector<bool> aligned;  // for each buffer, whether the address in its slot is_aligned()
};

// Given the stage's loops, sets its indexing, its grid and how its buffers are moved. Throws Unfusable if a launch
// could not hold it.
void choose_grid(Stage& stage, const StageTraits& traits);

}  // namespace torchscribe::kernels
