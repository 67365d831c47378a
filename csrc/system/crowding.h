// OpenMP's threads spin while they wait for each other. When other work has the cores, each parallel operator then
// costs a time slice, and two threads are many times slower than one.
#pragma once

namespace torchscribe {

// Call it often, between operators. While the system keeps this thread waiting for a core, OpenMP's threads sleep
// instead of spinning. Their number stays, since the order of PyTorch's sums depends on it.
void adapt_to_crowding();

// Whether OpenMP's threads sleep for that reason now, so that it takes long to wake one.
bool is_crowded();

}  // namespace torchscribe
