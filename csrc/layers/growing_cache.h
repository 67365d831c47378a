#pragma once

#include <memory>

#include "ir/graph.h"

namespace torchscribe::layers {

// Stands in for cat((cache, rows), -2) of attention's keys or values; the operands are as locate() gives them. The
// result lies in a buffer with spare rows, which a later call fills without copying the cache. So its strides are not
// eager's, and it may share memory with an earlier result: the program must be unable to tell.
std::shared_ptr<const NativeKernel> make_append_kernel(Operand cache, Operand rows);

}  // namespace torchscribe::layers
