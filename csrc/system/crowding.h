// OpenMP's threads spin while they wait for each other. When other work has the cores, each parallel operator then
// costs a time slice, and two threads are many times slower than one.
#pragma once

namespace torchscribe {

// Call it often, between operators. While the system keeps this thread waiting for a core, OpenMP's threads sleep
// instead of spinning, and if its operators are small, they run on its core. Their number stays, since the order of
// PyTorch's sums depends on it.
void adapt_to_crowding();

}  // namespace torchscribe
