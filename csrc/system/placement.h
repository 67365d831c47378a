// Keeps threads on one core for a short while, and then gives them back the cores that they had.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <span>

namespace torchscribe::placement {

// Moves `threads` to the caller's core, apart from those that may not run there. `until` is in coarse milliseconds.
void bring_here(std::span<const pid_t> threads, int64_t until);

// Lets go of the threads whose time is up at `now`.
void release(int64_t now);

}  // namespace torchscribe::placement
