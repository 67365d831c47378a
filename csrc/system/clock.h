#pragma once

#include <time.h>

#include <cstdint>

namespace torchscribe {

// Monotonic, right to a few milliseconds, and cheap enough to read between operators.
inline int64_t coarse_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace torchscribe
