#pragma once

#include <span>

#include "conv/stages.h"

namespace torchscribe::conv {

// Runs the stages in order, in one parallel region of ATen's. Thread t has `scratch + t * scratch_step` to itself.
void run_stages(std::span<const Stage> stages, int64_t threads, float* const* buffers, float* scratch,
                int64_t scratch_step);

}  // namespace torchscribe::conv
